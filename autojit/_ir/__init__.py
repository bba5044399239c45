"""Jaxpr to jaxpr: a folder for each pass, over helpers that make, edit and cost jaxprs.

Start at `emit/loops.py`. It knows nothing of Python's values or of the user's objects.
"""
