"""Modules for images: augmentation, encoders, and an objective for each method."""
