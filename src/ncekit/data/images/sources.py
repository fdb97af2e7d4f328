"""Finding images in files and arrays, and decoding them to squares of RGB, where white is 1."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence

from ncekit import processes
from ncekit.data.recordings import (
    Ints,
    Skips,
    find_files,
    paths_in,
    read_npy,
    shown,
    to_numpy,
)
from ncekit.errors import InputError
from ncekit.progress import progress

Pixels = NDArray[np.float16]
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
WHITES = {"uint8": 255, "uint16": 65_535, "bool": 1}
# Of floating-point images, the largest value on a scale that runs to 1, and on any.
MOST_FRACTION, MOST = 8, 60_000
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp"}
MAX_THREADS, CHUNK_PIXELS, SURVEYED = 4, 1 << 18, 33
SHAPES = "Give one array of (images, height, width), with or without 1, 3 or 4 channels, or a list."


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image file. Any failure to decode it within the block is an `InputError`."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0) / 1e6
        raise InputError(
            f"{path}: has over {most:.0f} million pixels. Shrink it, or cut it into tiles."
        ) from error
    except Exception as error:  # Each decoder has its own errors for a damaged file.
        cause = getattr(error, "strerror", None) or "isn't a whole JPEG, PNG, TIFF, WebP or BMP"
        raise InputError(f"{path}: {cause}. Copy it again, or save it as PNG.") from error


def from_file(path: Path, size: int) -> Pixels:
    """Decode an image file, upright, to (size, size, 3)."""
    with open_image(path) as image:
        if image.format == "TIFF" and _is_stack(image):
            raise InputError(
                f"{path}: has several pages. Save each as a file, or all as one .npy array."
            )
        image.draft(None, (2 * size, 2 * size))  # A JPEG decodes at up to an eighth of its size.
        ImageOps.exif_transpose(image, in_place=True)
        return from_image(image, size)


def from_image(image: Image.Image, size: int) -> Pixels:
    """Convert one of Pillow's images to (size, size, 3), with white behind any transparency."""
    if image.mode == "F":
        return from_array(np.asarray(image), size)
    if image.mode.startswith("I"):
        return _to_square(np.asarray(image)[..., None], WHITES["uint16"], size)
    if image.has_transparency_data:
        layer, image = _in_mode(image, "RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    small = _resized(image if image.mode == "L" else _in_mode(image, "RGB"), size)
    return _to_square(np.asarray(_in_mode(small, "RGB")), WHITES["uint8"], size)


def from_array(values: NDArray[Any], size: int) -> Pixels:
    """Convert (height, width), with any 1, 3 or 4 channels last or first, to (size, size, 3)."""
    if values.ndim == 2:
        values = values[..., None]
    elif values.shape[-1] not in (1, 3, 4):
        values = np.moveaxis(values, 0, -1)
    if values.dtype.kind == "f" and not (known := np.isfinite(values)).all():
        values = np.where(known, values, values[known].mean() if known.any() else 0)
    white = WHITES.get(values.dtype.name) or _guess_white(values)
    if values.shape[-1] == 4:
        opacity = values[..., 3:] / np.float32(white)
        values = values[..., :3] * opacity + white * (1 - opacity)
    return _to_square(values, white, size)


def to_show(source: Any, most: int) -> Image.Image:
    """Convert an array or one of Pillow's images to RGB, with up to `most` pixels a side.

    What has more than 8 bits is shown from its darkest to its brightest.
    """
    if not isinstance(source, Image.Image):
        is_planar = source.ndim == 3 and source.shape[-1] not in (1, 3, 4)
        height, width = source.shape[is_planar:][:2]
        pixels = from_array(source, min(most, max(height, width)))
    elif source.mode[0] in "FI" or source.has_transparency_data:
        (width, height), pixels = source.size, from_image(source, min(most, max(source.size)))
    else:
        (image := source.convert("RGB")).thumbnail((most, most), Image.Resampling.BILINEAR)
        return image
    values = pixels.astype(np.float32) - min(float(pixels.min()), 0)
    image = Image.fromarray((255 * values / max(float(values.max()), 1e-6)).astype(np.uint8))
    shrink = image.width / max(width, height)
    return image.resize((max(1, round(width * shrink)), max(1, round(height * shrink))))


def is_image(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape can be one image."""
    channels = len(shape) == 3 and bool({shape[0], shape[-1]} & {1, 3, 4})
    return (len(shape) == 2 or channels) and 0 not in shape


class Picture(NamedTuple):
    """One image, which is decoded only when it is needed."""

    name: str
    source: Any
    """A path, an image of Pillow's, or an array."""
    row: int | None = None
    """Its place in `source`, if that is an array of many."""
    held: Pixels | None = None
    """Its pixels, if they have been decoded and kept."""

    @property
    def title(self) -> str:
        """What messages and reports call it."""
        return self.name if self.row is None else f"{self.name}, row {self.row}"

    def pixels(self, size: int) -> Pixels:
        """Decode it to (size, size, 3)."""
        if isinstance(self.source, Path):
            return from_file(self.source, size)
        if isinstance(self.source, Image.Image):
            return from_image(ImageOps.exif_transpose(self.source), size)
        return from_array(self._array(), size)

    def image(self, most: int) -> Image.Image:
        """Decode it to be looked at, in its own shape, with up to `most` pixels a side."""
        if isinstance(self.source, Path):
            with open_image(self.source) as image:
                image.draft(None, (most, most))
                return to_show(ImageOps.exif_transpose(image), most)
        return to_show(self.source if self.row is None else self._array(), most)

    def side(self) -> int:
        """Return its longer side, in pixels."""
        if isinstance(self.source, Path):
            with open_image(self.source) as image:
                return max(image.size)
        is_pillow = isinstance(self.source, Image.Image)
        return int(max(self.source.size if is_pillow else self._array().shape))

    def _array(self) -> Any:
        return self.source if self.row is None else self.source[self.row]


def find(data: Any, skips: Skips) -> list[Picture]:
    """List the images in paths, a `path` column, an array, or a list of arrays or Pillow images."""
    if (paths := paths_in(data)) is not None:
        return skips.read_each(find_files(paths, SUFFIXES), in_file)
    if hasattr(data, "columns"):
        raise InputError("The data frame has no paths of images. Give it a path column.")
    if isinstance(data, list | tuple) and data:
        return [_one_picture(f"image {number}", x) for number, x in enumerate(data)]
    return _unstack("the array", data)


def in_file(file: Path) -> list[Picture]:
    """List the one image in a file, or the many in a .npy file."""
    is_array = file.suffix.lower() == ".npy"
    return _unstack(shown(file), read_npy(file)) if is_array else [Picture(shown(file), file)]


def usual_side(pictures: Sequence[Picture]) -> float:
    """Return the median longer side of a sample of the images, in pixels."""
    sides = []
    with _ignore_size_warning():
        for picture in pictures[:: 1 + len(pictures) // SURVEYED]:
            with suppress(InputError):
                sides.append(picture.side())
    return float(np.median(sides or [0]))


def decode_each(
    pictures: Sequence[Picture], size: int, skips: Skips
) -> Iterator[tuple[int, Pixels]]:
    """Yield the number and the pixels of each readable image."""
    for numbers, pixels in decode(pictures, size, skips):
        yield from zip(numbers.tolist(), pixels, strict=True)


def decode(
    pictures: Sequence[Picture], size: int, skips: Skips, title: str = "Reading"
) -> Iterator[tuple[Ints, Pixels]]:
    """Decode in threads, and yield the readable images' numbers and (images, size, size, 3)."""
    step = max(4 * processes.threads(), CHUNK_PIXELS // size**2)  # A few for every core.
    threads = min(MAX_THREADS, processes.threads())
    with ThreadPoolExecutor(threads) as pool, progress(title) as update:
        for first in range(0, len(pictures), step):
            update(first / len(pictures))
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


def _is_stack(image: Image.Image) -> bool:
    """Whether a later page is more than a thumbnail or a pyramid's level."""
    first, *later = (x.width * x.height for x in ImageSequence.Iterator(image))
    image.seek(0)
    return 2 * max(later, default=0) > first


def _guess_white(values: NDArray[Any]) -> int:
    """Guess whether an array's values run to 1 or to 255."""
    top = np.abs(values).max()
    return 255 if top > MOST_FRACTION or (top > 1 and not (values % 1).any()) else 1


def _to_square(values: NDArray[Any], white: int, size: int) -> Pixels:
    if values.shape[:2] != (size, size):
        planes = (Image.fromarray(x.astype(np.float32)) for x in np.moveaxis(values, -1, 0))
        values = np.stack([np.asarray(_resized(x, size)) for x in planes], -1)
    pixels = (values / np.float32(white)).clip(-MOST, MOST)
    return np.broadcast_to(pixels, (size, size, 3)).astype(np.float16)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _resized(image: Image.Image, size: int) -> Image.Image:
    return image.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3)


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
        if not is_image(data.shape):
            raise InputError(f"{name}: has shape {data.shape}, which is no image's. {SHAPES}")
    return Picture(name, data)


def _unstack(name: str, data: Any) -> list[Picture]:
    values = _numeric_array(name, data)
    # (height, width, 3) is one image in colour, and not many that are three pixels wide.
    one = values.ndim == 3 and values.shape[-1] <= 4
    if one or not (is_image(values.shape[1:]) and len(values)):
        raise InputError(f"{name}: has shape {values.shape}, which isn't many images'. {SHAPES}")
    return [Picture(name, values, row) for row in range(len(values))]
