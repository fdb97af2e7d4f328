"""`estimate`: observations and noise make an objective, whose minimum becomes a result."""
