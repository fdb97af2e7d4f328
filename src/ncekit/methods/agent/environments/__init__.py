"""Gymnasium's environments, with their observations and actions as plain vectors."""
