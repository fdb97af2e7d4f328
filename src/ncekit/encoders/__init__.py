"""Items in, features out: the `Encoder` type, its kinds, and passes over an archive."""
