"""Finding what is like an example."""
