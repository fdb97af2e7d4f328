"""What is done with features: keeping them between runs, and writing them to outputs."""
