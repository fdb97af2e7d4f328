"""Marks made in Audacity or Raven: read as a labels table, and written for review."""
