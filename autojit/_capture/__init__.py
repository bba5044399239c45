"""Cold calls: run the rewritten function on shadows, and return its program, reads and writes."""
