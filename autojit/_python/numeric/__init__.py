"""Python's numbers on the device: their operators and methods, `math` and `cmath`.

Start at `arithmetic.py` for operators, and `conversions.py` for functions.
"""
