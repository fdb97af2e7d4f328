"""Copies of an image: saved again, resized, cropped a little, framed, recoloured or turned.

All is done on a grey thumbnail. The keys are the signs of random projections of its coarsest
cosine coefficients (Charikar, 2002). The check aligns two thumbnails, and compares their detail.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from ncekit.data.copies import Copies, Keys, Link, candidates, join, scramble
from ncekit.data.images.sources import Pixels
from ncekit.data.recordings import Floats, Ints

SIDE, COARSE, CHUNK = 32, 7, 512
CROPS = np.array(
    [(0, 1, 0, 1), (0.05, 0.95, 0.05, 0.95), (0.1, 0.9, 0.1, 0.9)]
    + [(*rows, *columns) for rows, columns in product([(0, 0.91), (0.09, 1)], repeat=2)]
)
"""The top, bottom, left and right of each part of an image that gets keys."""
TABLES, SPARE_BITS, MAX_BORDER, FLAT = 16, 8, 0.25, 0.04
MIN_LIKENESS, ROUNDING = 0.8, 1e-3
MIN_AGREEMENT = {20: 0.6, 12: 0.8}
"""Within so many of the lowest frequencies. A blurred copy has only the narrower band."""
CENTRES = (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE
COSINES = np.cos(np.pi * np.arange(SIDE, dtype=np.float32)[:, None] * CENTRES)
COSINES /= np.linalg.norm(COSINES, axis=1, keepdims=True)
TAPER = np.sin(np.pi * CENTRES) ** 0.5


@dataclass(frozen=True)
class ImageSketch:
    digest: bytes
    thumbnail: Pixels
    """(SIDE, SIDE), with a mean of 0 and a deviation of 1, unless it is flat."""


def sketch(pixels: Pixels) -> ImageSketch:
    """Make a grey thumbnail of (size, size, 3), without any plain frame."""
    grey = pixels.astype(np.float32) @ np.array([0.299, 0.587, 0.114], "f4")
    rows, columns = _border(grey), _border(grey.T)
    box = columns, rows, len(grey) - columns, len(grey) - rows
    small = np.array(Image.fromarray(grey).resize((SIDE, SIDE), Image.Resampling.BILINEAR, box))
    small = (small - small.mean()) / max(small.std(), 1e-6) * (np.ptp(small) > 1e-4)
    digest = hashlib.blake2b(pixels.tobytes(), digest_size=12).digest()
    return ImageSketch(digest, small.astype(np.float16))


def find(sketches: Sequence[ImageSketch]) -> Copies:
    """Group the images that show the same detail, in any of the eight orientations."""
    chunks = (sketches[n : n + CHUNK] for n in range(0, len(sketches), CHUNK))
    coarse = np.concatenate([_coarse(np.array([x.thumbnail for x in y], "f4")) for y in chunks])
    bits = min(32, len(sketches).bit_length() + SPARE_BITS)
    keys = [_keys(coarse[n : n + CHUNK], bits) for n in range(0, len(coarse), CHUNK)]
    pairs = candidates([np.unique(x) for x in np.concatenate(keys)], None, 1)
    likeness, views = np.zeros(len(pairs.first)), np.zeros(len(pairs.first), int)
    for first in range(0, len(views), CHUNK):
        some = slice(first, first + CHUNK)
        likeness[some], views[some] = _best_views(*(coarse[x[some]] for x in pairs[:2]))

    def check(first: int, second: int, view: int, _: int) -> Link | None:
        is_swapped, crop, turn = np.unravel_index(view, (2, len(CROPS), 8))
        whole, part = (sketches[n].thumbnail.astype(np.float32) for n in (first, second))
        whole, part = (part, whole) if is_swapped else (whole, part)
        part = _orientations(part)[turn]
        is_exact = bool(np.mean((whole - part) ** 2) < ROUNDING)
        if is_exact or _agree(*_align(whole, part, CROPS[crop])):
            return Link(first, second, is_exact=False)
        return None

    pairs = pairs._replace(first_place=views, votes=likeness).take(likeness >= MIN_LIKENESS)
    return join([x.digest for x in sketches], pairs, check)


def _border(grey: Floats) -> int:
    """Count the plain rows at both the top and the bottom, and one more that they blur into."""
    plain = np.abs(grey - grey[0].mean()).max(1) <= FLAT * np.ptp(grey)
    count = int((plain & plain[::-1]).argmin())
    return count + 1 if 0 < count <= MAX_BORDER * len(grey) else 0


def _orientations(squares: Floats) -> Floats:
    """Turn and mirror the last two axes in all eight ways, along a new first axis."""
    flips = [squares, squares[..., ::-1], squares[..., ::-1, :], squares[..., ::-1, ::-1]]
    return np.stack(flips + [x.swapaxes(-1, -2) for x in flips])


def _sampler(start: float, stop: float) -> Floats:
    """Return the matrix that stretches this part of a row or column over the whole of it."""
    places = (SIDE * (start + (stop - start) * CENTRES) - 0.5).clip(0, SIDE - 1)
    return np.asarray(np.maximum(0, 1 - np.abs(places[:, None] - np.arange(SIDE))), "f4")


def _coarse(thumbnails: Floats) -> Floats:
    """Return (images, crops, COARSE²): the lowest frequencies, evened out and of unit length."""
    parts, basis = [], COSINES[:COARSE] * TAPER
    basis -= basis.mean(1, keepdims=True) * (np.arange(COARSE) > 0)[:, None]
    for top, bottom, left, right in CROPS:
        parts.append(basis @ _sampler(top, bottom) @ thumbnails @ (basis @ _sampler(left, right)).T)
    frequencies = np.hypot(*np.indices((COARSE, COARSE), np.float32))
    values = (np.stack(parts, 1) * frequencies).reshape(len(thumbnails), len(CROPS), -1)
    values = np.sign(values) * np.abs(values) ** 0.7
    return np.asarray(values / (np.linalg.norm(values, axis=2, keepdims=True) + 1e-9))


@cache
def _turns() -> Floats:
    """Return (8, COARSE², COARSE²): what each orientation does to the coarse coefficients."""
    patterns = np.einsum("ai,bj->abij", *[COSINES[:COARSE]] * 2).reshape(-1, SIDE, SIDE)
    return np.asarray(np.einsum("tpij,qij->tpq", _orientations(patterns), patterns).round())


def _keys(coarse: Floats, bits: int) -> Keys:
    """Hash each crop for each table. The least of its orientations' hashes serves them all."""
    planes = np.random.default_rng(0).standard_normal((COARSE**2, TABLES * 32), np.float32)
    signs = (coarse.reshape(-1, COARSE**2) @ x > 0 for x in _turns() @ planes)
    codes = np.min([scramble(np.packbits(x, 1).view("<u4") >> 32 - bits) for x in signs], 0)
    return scramble(codes.astype(np.int64) * TABLES + np.arange(TABLES)).reshape(len(coarse), -1)


def _best_views(first: Floats, second: Floats) -> tuple[Floats, Ints]:
    """Find which of each pair is a crop of the other, which crop, and how it was turned."""
    cosines = [
        whole @ (part[:, 0] @ _turns()).transpose(1, 2, 0)
        for whole, part in ((first, second), (second, first))
    ]
    flat = np.stack(cosines, 1).reshape(len(first), -1)
    return flat.max(1), flat.argmax(1)


def _align(whole: Floats, part: Floats, crop: Any) -> tuple[Floats, Floats]:
    """Move the crop's edges until it fits the part, by Gauss-Newton steps (Lucas and Kanade)."""
    weights = np.outer(TAPER, TAPER) ** 2
    for _ in range(4):
        cut = _sampler(*crop[:2]) @ whole @ _sampler(*crop[2:]).T
        down, across = np.gradient(cut, 1 / SIDE)
        moves = [
            x * y for x, at in ((down, CENTRES[:, None]), (across, CENTRES)) for y in (1 - at, at)
        ]
        terms = (np.stack([*moves, cut, np.ones_like(cut)]) * weights).reshape(6, -1)
        fit = np.linalg.solve(terms @ terms.T + 1e-3 * np.eye(6), terms @ (part * weights).ravel())
        crop = crop + (fit[:4] / max(fit[4], 0.5)).clip(-0.05, 0.05)
    return _sampler(*crop[:2]) @ whole @ _sampler(*crop[2:]).T, part


def _agree(first: Floats, second: Floats) -> bool:
    """Correlate the cosine coefficients, flattened so that a few strong ones don't decide."""
    basis = COSINES * TAPER
    a, b = (basis @ (x - x.mean()) @ basis.T for x in (first, second))
    agreement = 2 * a * b / (a**2 + b**2 + 1e-4)
    return any(agreement[:n, :n].mean() >= least for n, least in MIN_AGREEMENT.items())
