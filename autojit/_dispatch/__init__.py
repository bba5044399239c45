"""Warm calls: check the guards, gather the inputs, run, and write back. The cache."""
