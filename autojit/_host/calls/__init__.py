"""Host calls: what runs on real values at every call, before the program or inside it.

Start at `schedule.py`, which has the one way to make one.
"""
