"""Turn a jaxpr whose shapes have symbolic sizes into one whose shapes are padded to their bounds.

Start at `interpreter.py`. `primitives.py` has the equations by which a size begins to vary, and
`rules.py` and `moves.py` say how each of JAX's primitives is kept from reading the padding.
"""
