"""Probes of a model with labels, and the classifiers that they give."""
