"""Sound: from files and arrays to mono samples at a chosen rate."""
