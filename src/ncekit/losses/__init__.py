"""Contrastive losses as functions of tensors, on one tiled engine."""

from ncekit.losses.softmax import info_nce

__all__ = ["info_nce"]
