"""Merge like iterations that ran as Python into one loop. Start at `fold.py`."""
