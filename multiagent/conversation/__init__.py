"""A conversation across its turns: messages in, replies out, and the people who step in."""
