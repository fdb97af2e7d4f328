"""Reading how to prepare a model's input, from the files that the hub keeps beside it."""

import json
from pathlib import Path
from typing import Any, cast

import msgspec

from ncekit.errors import InputError

Colour = tuple[float, float, float]
PROCESSORS = ("preprocessor_config.json", "processor_config.json")


class SoundSettings(msgspec.Struct):
    sampling_rate: float | None = None
    do_normalize: bool | None = None
    target_peak: float | None = None


class _ImageSettings(msgspec.Struct):
    size: int | dict[str, int | None] | None = None
    crop_size: int | dict[str, int | None] | None = None
    do_center_crop: bool | None = False
    do_rescale: bool | None = True
    rescale_factor: float = 1 / 255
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


def read_processor(home: Path, kind: Any, *sections: str) -> Any:
    """Read the first of these sections that processor_config.json has, or else the older file."""
    older, newer = (home / name for name in PROCESSORS)
    given = read_json(newer, msgspec.defstruct("File", [(x, kind | None, None) for x in sections]))
    return next(filter(None, msgspec.structs.astuple(given)), None) or read_json(older, kind)


def of_sound(home: Path) -> SoundSettings:
    given = read_processor(home, SoundSettings, "feature_extractor", "audio_processor")
    return cast(SoundSettings, given)


def has_processor(home: Path) -> bool:
    return any((home / name).is_file() for name in PROCESSORS)


def of_images(home: Path, size: int) -> tuple[int, Colour, Colour]:
    """Return the side of an image, or else `size`, and each colour's mean and deviation."""
    given = read_processor(home, _ImageSettings, "image_processor")
    side = (given.do_center_crop and given.crop_size) or given.size or size
    side = min(filter(None, side.values()), default=size) if isinstance(side, dict) else side
    scaling = (given.image_mean, given.image_std) if given.do_normalize else (0.0, 1.0)
    white = 255 * (given.rescale_factor if given.do_rescale else 1)
    colours = ((x, x, x) if isinstance(x, float) else x for x in scaling)
    mean, std = ((red / white, green / white, blue / white) for red, green, blue in colours)
    return side, mean, std
