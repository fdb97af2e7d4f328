"""The model folder: JSON, safetensors and a report. Nothing in it is code."""

from ncekit.folder.encoding import check_storable, check_vocabulary, settings_of
from ncekit.folder.names import CHECKPOINT, CLASSIFIER, CONFIG, FILES, WEIGHTS
from ncekit.folder.reading import Stored, damaged, read
from ncekit.folder.recognising import is_finished
from ncekit.folder.writing import check_destination, claimed, write, write_findings

__all__ = [
    "CHECKPOINT",
    "CLASSIFIER",
    "CONFIG",
    "FILES",
    "WEIGHTS",
    "Stored",
    "check_destination",
    "check_storable",
    "check_vocabulary",
    "claimed",
    "damaged",
    "is_finished",
    "read",
    "settings_of",
    "write",
    "write_findings",
]
