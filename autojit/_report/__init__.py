"""Errors, decisions and their rendering. This room knows nothing of the others."""
