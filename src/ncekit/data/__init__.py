"""From paths to frames, windows and labels, and from results to files."""
