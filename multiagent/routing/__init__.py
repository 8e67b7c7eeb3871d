"""The embedding router."""
