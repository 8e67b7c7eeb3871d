"""String functions without grammar rules."""
