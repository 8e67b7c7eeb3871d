"""In-memory state derived from events, with no I/O."""
