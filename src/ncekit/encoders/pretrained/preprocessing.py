"""Reading how to prepare a model's input, from the files that the hub keeps beside it."""

import json
from pathlib import Path
from typing import Any

from ncekit.encoders.pretrained.network import TextInput
from ncekit.errors import InputError, warn

Colour = tuple[float, float, float]
POOLINGS: dict[str, Any] = {
    "cls_token": "cls",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "lasttoken": "lasttoken",
}


def read_json(file: Path) -> Any:
    """Return a file's content, or an empty dictionary if there is no such file."""
    try:
        return json.loads(file.read_bytes()) if file.is_file() else {}
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: isn't whole JSON. Copy the model again.") from error


def of_images(home: Path, size: int) -> tuple[int, Colour, Colour]:
    """Return the side of an image, or else `size`, and each colour's mean and deviation."""
    given = read_json(home / "preprocessor_config.json")
    side = (given.get("do_center_crop") and given.get("crop_size")) or given.get("size") or size
    side = min(filter(None, side.values())) if isinstance(side, dict) else side
    if not given.get("do_normalize", True):
        given = {}
    mean, std = tuple(given.get("image_mean", [0] * 3)), tuple(given.get("image_std", [1] * 3))
    return int(side), mean, std


def of_text(home: Path, limit: int) -> TextInput:
    """Return a sentence encoder's own pooling and limit. Any other model's tokens are averaged."""
    steps = [step["type"].rpartition(".")[2] for step in read_json(home / "modules.json")]
    if "Dense" in steps:
        warn("This encoder's features are taken before its last, dense projection.")
    modes = read_json(home / "1_Pooling/config.json")
    named = [x for x in POOLINGS.values() if x == modes.get("pooling_mode")]
    flagged = [x for key, x in POOLINGS.items() if modes.get(f"pooling_mode_{key}")]
    limit = read_json(home / "sentence_bert_config.json").get("max_seq_length") or limit
    return TextInput(limit, [*named, *flagged, POOLINGS["mean_tokens"]][0], "Normalize" in steps)
