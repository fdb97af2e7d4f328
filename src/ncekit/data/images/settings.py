"""The sizes that images can be resized to."""
