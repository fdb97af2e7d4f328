"""Watching series for what is unlike their normal data: scores, alarms, and their reasons."""
