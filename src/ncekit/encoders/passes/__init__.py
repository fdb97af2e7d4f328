"""Passes over an archive that write a row for each unit, and can resume."""
