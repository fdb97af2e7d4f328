"""Contrastive losses as functions of tensors, on one tiled engine."""

from ncekit.losses.binary import nce
from ncekit.losses.bounds import donsker_varadhan_bound, info_nce_bound, nwj_bound, smile_estimate
from ncekit.losses.softmax import info_nce

__all__ = [
    "donsker_varadhan_bound",
    "info_nce",
    "info_nce_bound",
    "nce",
    "nwj_bound",
    "smile_estimate",
]
