"""Code that is not rewritten: what it is given, what it may reach, and when it runs.

Start at `library.py`. It knows no control flow, and reaches Python's semantics by the protocol.
"""
