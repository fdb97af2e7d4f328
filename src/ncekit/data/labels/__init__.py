"""Labels: which item, or stretch of a recording, has which value."""
