"""Human-written dialogues of the Schema-Guided Dialogue corpus, replayed through a team on the embedded model."""
