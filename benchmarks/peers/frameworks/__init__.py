"""One module for each framework. Its `build(job, setup)` returns `say(conversation, text) -> reply`."""
