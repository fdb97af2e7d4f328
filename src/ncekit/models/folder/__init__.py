"""The model folder: JSON, safetensors and a report. Nothing in it is code."""

from ncekit.models.folder.names import CHECKPOINT, CLASSIFIER, CONFIG, WEIGHTS
from ncekit.models.folder.reading import Stored, damaged, is_finished, read
from ncekit.models.folder.writing import check_destination, claimed, write, write_findings

__all__ = [
    "CHECKPOINT",
    "CLASSIFIER",
    "CONFIG",
    "WEIGHTS",
    "Stored",
    "check_destination",
    "claimed",
    "damaged",
    "is_finished",
    "read",
    "write",
    "write_findings",
]
