"""Who decides what: the supervisor, its plan, and the workers."""
