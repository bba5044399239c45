"""Objects as structure plus state: paths, shadows and host numbers. No control flow."""
