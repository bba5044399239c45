"""What one attempt to trace a call has read, learnt and entered, and host expressions and guards.

Start at `context.py`. It knows no stand-in and none of the user's objects.
"""
