"""The model folder: JSON, safetensors and a report. Nothing in it is code."""

from ncekit.outputs.folder.encoding import (
    check_storable,
    check_vocabulary,
    settings_of,
    without_folders,
)
from ncekit.outputs.folder.names import CHECKPOINT, CLASSIFIER, CONFIG, FILES, WEIGHTS
from ncekit.outputs.folder.reading import StoredModel, damaged, read
from ncekit.outputs.folder.recognising import is_finished
from ncekit.outputs.folder.writing import check_destination, claim, report_of, write, write_report

__all__ = [
    "CHECKPOINT",
    "CLASSIFIER",
    "CONFIG",
    "FILES",
    "WEIGHTS",
    "StoredModel",
    "check_destination",
    "check_storable",
    "check_vocabulary",
    "claim",
    "damaged",
    "is_finished",
    "read",
    "report_of",
    "settings_of",
    "without_folders",
    "write",
    "write_report",
]
