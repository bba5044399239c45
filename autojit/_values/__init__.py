"""The stand-ins that traced code holds in place of values, and the protocol that they share.

Start at `protocol.py`. It knows nothing of objects, control flow or Python's builtins.
"""
