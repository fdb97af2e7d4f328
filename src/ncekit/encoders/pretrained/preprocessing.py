"""Reading how to prepare a model's input, from the files that the hub keeps beside it."""

import json
from pathlib import Path
from typing import Any

import msgspec

from ncekit.encoders.pretrained.network import TextInput
from ncekit.errors import InputError, warn

Colour = tuple[float, float, float]
POOLINGS: dict[str, Any] = {
    "cls_token": "cls",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "lasttoken": "lasttoken",
}


class _ImageSettings(msgspec.Struct):
    size: int | dict[str, int | None] | None = None
    crop_size: int | dict[str, int | None] | None = None
    do_center_crop: bool | None = False
    do_normalize: bool | None = True
    image_mean: Colour | float = 0.0
    image_std: Colour | float = 1.0


def read_json(file: Path, kind: Any = dict[str, Any], absent: bytes = b"{}") -> Any:
    """Return a file's content as this `kind`. `absent` is the content of a file that is missing."""
    try:
        return msgspec.convert(json.loads(file.read_bytes() if file.is_file() else absent), kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: can't be used ({error}). Correct it.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: isn't whole JSON. Copy the model again.") from error


def of_images(home: Path, size: int) -> tuple[int, Colour, Colour]:
    """Return the side of an image, or else `size`, and each colour's mean and deviation."""
    given = read_json(home / "preprocessor_config.json", _ImageSettings)
    side = (given.do_center_crop and given.crop_size) or given.size or size
    side = min(filter(None, side.values()), default=size) if isinstance(side, dict) else side
    scaling = (given.image_mean, given.image_std) if given.do_normalize else (0.0, 1.0)
    mean, std = ((x, x, x) if isinstance(x, float) else x for x in scaling)
    return side, mean, std


def of_text(home: Path, limit: int) -> TextInput:
    """Return a sentence encoder's own pooling and limit. Any other model's tokens are averaged."""
    modules = read_json(home / "modules.json", list[dict[str, Any]], b"[]")
    steps = [str(module.get("type")).rpartition(".")[2] for module in modules]
    if "Dense" in steps:
        warn("This encoder's features are taken before its last, dense projection.")
    modes = read_json(home / "1_Pooling/config.json")
    named = [x for x in POOLINGS.values() if x == modes.get("pooling_mode")]
    flagged = [x for key, x in POOLINGS.items() if modes.get(f"pooling_mode_{key}")]
    limit = read_json(home / "sentence_bert_config.json").get("max_seq_length") or limit
    return TextInput(limit, [*named, *flagged, POOLINGS["mean_tokens"]][0], "Normalize" in steps)
