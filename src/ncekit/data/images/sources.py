"""Finding images in files and arrays, and decoding many at once."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps

from ncekit.data.images import decoding
from ncekit.data.images.decoding import Pixels
from ncekit.data.recordings import (
    Ints,
    NothingReadError,
    Skips,
    find_files,
    paths_in,
    read_npy,
    shown,
    to_numpy,
)
from ncekit.errors import InputError

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp"}
MAX_THREADS, CHUNK_PIXELS, SURVEYED = 4, 1 << 18, 33
SHAPES = "Give one array of (images, height, width), with or without 1, 3 or 4 channels, or a list."


class Picture(NamedTuple):
    """One image, which is decoded only when it is needed."""

    name: str
    source: Any
    """A path, an image of Pillow's, or an array."""
    row: int | None = None
    """Its place in `source`, if that is an array of many."""
    held: Pixels | None = None
    """Its pixels, if they have been decoded and kept."""

    def pixels(self, size: int) -> Pixels:
        """Decode it to (size, size, 3)."""
        if isinstance(self.source, Path):
            return decoding.from_file(self.source, size)
        if isinstance(self.source, Image.Image):
            return decoding.from_image(ImageOps.exif_transpose(self.source), size)
        return decoding.from_array(self._array(), size)

    def image(self, most: int) -> Image.Image:
        """Decode it to be looked at, in its own shape, with up to `most` pixels a side."""
        if isinstance(self.source, Path):
            with decoding.open_image(self.source) as image:
                image.draft(None, (most, most))
                return decoding.to_show(ImageOps.exif_transpose(image), most)
        return decoding.to_show(self.source if self.row is None else self._array(), most)

    def side(self) -> int:
        """Return its longer side, in pixels."""
        if isinstance(self.source, Path):
            with decoding.open_image(self.source) as image:
                return max(image.size)
        is_pillow = isinstance(self.source, Image.Image)
        return int(max(self.source.size if is_pillow else self._array().shape))

    def _array(self) -> Any:
        return self.source if self.row is None else self.source[self.row]


def find(data: Any, skips: Skips) -> list[Picture]:
    """List the images in paths, a `path` column, an array, or a list of arrays or Pillow images."""
    if (paths := paths_in(data)) is not None:
        files, found = find_files(paths, SUFFIXES), []
        for file in files:
            with skips.tolerating(shown(file), alone=len(files) == 1):
                found += in_file(file)
        if not found:
            raise NothingReadError
        return found
    if hasattr(data, "columns"):
        raise InputError("The data frame has no paths of images. Give it a path column.")
    if isinstance(data, list | tuple) and data:
        return [_one_picture(f"image {number}", x) for number, x in enumerate(data)]
    return _unstack("the array", data)


def in_file(file: Path) -> list[Picture]:
    """List the one image in a file, or the many in a .npy file."""
    is_array = file.suffix.lower() == ".npy"
    return _unstack(shown(file), read_npy(file)) if is_array else [Picture(shown(file), file)]


def holds_images(data: Any) -> bool:
    """Whether data in memory can only be images."""
    first = data[0] if isinstance(data, list | tuple) and data else None
    many, one = (getattr(x, "ndim", 0) for x in (data, first))
    return isinstance(first, Image.Image) or many == 4 or one == 3


def usual_side(pictures: Sequence[Picture]) -> float:
    """Return the median longer side of a sample of the images, in pixels."""
    sides = []
    with _ignore_size_warning():
        for picture in pictures[:: 1 + len(pictures) // SURVEYED]:
            with suppress(InputError):
                sides.append(picture.side())
    return float(np.median(sides or [0]))


def decode(pictures: Sequence[Picture], size: int, skips: Skips) -> Iterator[tuple[Ints, Pixels]]:
    """Decode in threads, and yield the readable images' numbers and (images, size, size, 3)."""
    step = max(MAX_THREADS, CHUNK_PIXELS // size**2)
    with ThreadPoolExecutor(min(MAX_THREADS, torch.get_num_threads())) as pool:
        for first in range(0, len(pictures), step):
            chunk, done = pictures[first : first + step], {}
            held = [x.held for x in chunk if x.held is not None and len(x.held) == size]
            if len(held) == len(chunk):
                yield first + np.arange(len(chunk)), np.stack(held)
                continue
            with _ignore_size_warning():
                jobs = [pool.submit(x.pixels, size) for x in chunk]
                for number, job in enumerate(jobs, first):
                    with skips.tolerating(pictures[number].name, alone=len(pictures) == 1):
                        done[number] = job.result()
            if done:
                yield np.array(list(done)), np.stack(list(done.values()))


def _ignore_size_warning() -> Any:
    """Silence Pillow, which warns of a large image long before it refuses one."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def _numeric_array(name: str, data: Any) -> Any:
    values = to_numpy(name, data)
    if values.dtype.kind not in "buif":
        raise InputError(f"{name}: doesn't hold numbers. {SHAPES}")
    return values


def _one_picture(name: str, data: Any) -> Picture:
    if not isinstance(data, Image.Image):
        data = _numeric_array(name, data)
        if not decoding.is_image(data.shape):
            raise InputError(f"{name}: has shape {data.shape}, which is no image's. {SHAPES}")
    return Picture(name, data)


def _unstack(name: str, data: Any) -> list[Picture]:
    values = _numeric_array(name, data)
    # (height, width, 3) is one image in colour, and not many that are three pixels wide.
    one = values.ndim == 3 and values.shape[-1] <= 4
    if one or not (decoding.is_image(values.shape[1:]) and len(values)):
        raise InputError(f"{name}: has shape {values.shape}, which isn't many images'. {SHAPES}")
    return [Picture(name, values, row) for row in range(len(values))]
