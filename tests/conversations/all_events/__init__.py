"""A store that commit cfabfd0 wrote, with every stored event type and every kind of paused turn."""
