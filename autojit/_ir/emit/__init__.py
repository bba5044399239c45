"""Emit a branch, a loop or an exit as JAX's control flow. Start at `branches.py`."""
