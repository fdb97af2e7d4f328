"""The whole job, `label`: from data and a few labels to a classifier, predictions and a report."""
