"""Branches, loops and exceptions that depend on arrays.

Start at `branches.py`, and then `loops.py`. It reaches Python's semantics by the protocol alone.
"""
