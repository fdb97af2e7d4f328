"""Kinds of data. Each finds, reads and labels its items, and names its classic features."""
