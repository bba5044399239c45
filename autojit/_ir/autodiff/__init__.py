"""Give compiled control flow Python's derivatives. Start at `cotangents.py`."""
