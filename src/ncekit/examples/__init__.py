"""Short programs on the public API. Run one with `python -m ncekit.examples.NAME`."""
