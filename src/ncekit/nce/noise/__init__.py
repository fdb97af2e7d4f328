"""Distributions to contrast the data with, and how to fit them."""
