"""The user's objects as structure and state: take apart, shadow, compare, merge and rebuild.

Start at `adapters.py`, and then `shadows.py`. It runs none of the user's code or a library's.
"""
