"""Python's operators and functions on scalars, at 64 bits. Start at `scalars.py`."""
