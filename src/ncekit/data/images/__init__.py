"""Reading images: finding them, decoding them to one size, and keeping them for training."""
