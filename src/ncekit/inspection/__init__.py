"""Showing what the readers see in some data, with no training."""
