"""What every score rests on: splits, linear models, intervals, and the records of results."""
