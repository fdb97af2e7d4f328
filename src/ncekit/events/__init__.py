"""Learning to find events from marks, and counting them in an archive."""
