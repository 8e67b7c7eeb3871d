"""HTTP for models, tools and webhooks."""
