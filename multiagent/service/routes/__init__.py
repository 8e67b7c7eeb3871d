"""The HTTP API, by who may call it."""
