"""What users hold: settings in, fitted models out."""
