"""The remaining language heuristics."""
