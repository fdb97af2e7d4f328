"""Text: sources of lines, their tokens and sentences, a vocabulary, and a corpus on disk."""
