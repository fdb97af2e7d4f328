"""A density for the rows of a table."""
