"""Random sequences of messages, decisions and crashes, checked against a reference model."""
