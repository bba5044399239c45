"""The last passes, which keep the cost of a loop's iteration in step with the elements it touches.

They run as the program is lowered, after every `grad` and `vmap`, so what they emit needs no
derivative. Start at `tuning.py`.
"""
