"""Models of text. `reading.py` and `lines.py` have what they share."""
