"""Noise-contrastive estimation: noise, estimates, densities and mutual information."""
