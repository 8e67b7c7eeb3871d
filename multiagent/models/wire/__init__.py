"""The three wire protocols. Each module turns a History into a body, and events or a body into a Reply."""
