"""How often the embedded model approves an action, by kind of answer to its confirmation."""
