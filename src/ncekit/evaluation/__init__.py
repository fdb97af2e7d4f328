"""Probes, baselines and the verdict. Arrays in, dataclasses out."""
