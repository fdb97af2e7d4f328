"""Learning to find events from marks, with a head that scores windows or one that labels frames."""
