"""The Python function that is written for each program, and serves its calls."""
