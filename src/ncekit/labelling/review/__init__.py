"""The local page in which people label their data."""
