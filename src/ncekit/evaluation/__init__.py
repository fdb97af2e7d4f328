"""Probes, baselines and verdicts. They take arrays, and return dataclasses."""
