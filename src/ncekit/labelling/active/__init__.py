"""Active learning: choosing what to label next, and learning as the labels arrive."""
