"""For statisticians: estimates of unnormalised models, and mutual information."""
