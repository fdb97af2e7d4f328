"""The model folder: JSON, safetensors and a report. Nothing in it is code."""

from ncekit.outputs.folder.reading import StoredModel, damaged, read
from ncekit.outputs.folder.schema import (
    CHECKPOINT,
    CLASSIFIER,
    CONFIG,
    FILES,
    MAX_BYTES,
    WEIGHTS,
    differences,
    holds_model,
    is_finished,
    metadata,
)
from ncekit.outputs.folder.weights import Arrays, Weights, as_arrays, encode_weights
from ncekit.outputs.folder.writing import (
    check_destination,
    check_storable,
    check_vocabulary,
    claim,
    report_of,
    settings_of,
    without_folders,
    write,
    write_report,
)

__all__ = [
    "CHECKPOINT",
    "CLASSIFIER",
    "CONFIG",
    "FILES",
    "MAX_BYTES",
    "WEIGHTS",
    "Arrays",
    "StoredModel",
    "Weights",
    "as_arrays",
    "check_destination",
    "check_storable",
    "check_vocabulary",
    "claim",
    "damaged",
    "differences",
    "encode_weights",
    "holds_model",
    "is_finished",
    "metadata",
    "read",
    "report_of",
    "settings_of",
    "without_folders",
    "write",
    "write_report",
]
