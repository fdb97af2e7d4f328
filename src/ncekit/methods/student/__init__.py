"""Distillation by contrast: our own small networks, trained against a teacher's features."""
