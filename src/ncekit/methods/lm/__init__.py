"""A recurrent language model on `NCELinear`."""
