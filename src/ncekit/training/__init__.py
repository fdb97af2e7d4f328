"""The one training loop, and the usual gradient step."""
