"""NumPy's semantics: its types, views and writes in place, on the host or on the device.

Start at `calls.py`, which decides where each function runs. NumPy itself, run on samples, gives
every result's type and layout, so `ufuncs.py` and `functions.py` only say how to work out values.
It reaches Python's semantics by the protocol alone.
"""

from autojit._numpy import attributes, libraries, overloaded, subscripts

# Importing these registers their rules and overloads.
__all__ = ["attributes", "libraries", "overloaded", "subscripts"]
