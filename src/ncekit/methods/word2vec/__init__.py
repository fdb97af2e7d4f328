"""Word vectors, by skip-gram or CBOW."""
