"""Mutual information: by counting or by critics, with a permutation test beside either."""
