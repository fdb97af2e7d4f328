"""Counting a detector's events by recording, folder, day or hour, and correcting the counts."""
