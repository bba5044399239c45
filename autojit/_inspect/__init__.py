"""Tools that look into one call for the user: `explain` and `verify`."""
