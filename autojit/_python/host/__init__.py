"""Python's semantics on what stays on the host: foreign objects, iterators, draws, `breakpoint`.

Start at `foreign.py`. When each call is made is not known here, but in `_host/calls`.
"""
