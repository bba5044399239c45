"""Run at once the iterations of a loop that do not need each other. Start at `vectorize.py`."""
