"""Finding recordings that have the same content under different names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ncekit.data import audio
from ncekit.data.recordings import Ints, Numbers, Recording
from ncekit.errors import InputError, warn

# Resampling changes a length by less than this many seconds.
SAME_LENGTH = 1e-4
SKETCH_RATE, SKETCH_SECONDS, SKETCH_BITS, CANDIDATES = 4000, 8, 256, 3
PIECE_SAMPLES, MOMENT_SECONDS = 1 << 21, 0.1
# The share of the energy in which copies may differ: by rounding, or by a codec or a resampler.
ROUNDING, CODING = 1e-3, 0.1
LOSSY = (".mp3", ".ogg", ".oga", ".opus", ".m4a")


def original_sounds(recordings: Sequence[Recording]) -> Ints:
    """Give each sound the number of the first with the same content, which may be itself.

    Sounds are copies if they have the same length and the same waveform, up to loudness, rate and
    the losses of a codec.
    """
    found = np.arange(len(recordings))
    seconds = np.array([recording.seconds for recording in recordings])
    order = seconds.argsort()
    for group in np.split(order, 1 + np.flatnonzero(np.diff(seconds[order]) > SAME_LENGTH)):
        if len(group) > 1:
            group = np.sort(group)
            for copy, original in _copied_sounds([recordings[n] for n in group]):
                found[group[copy]] = group[original]
    return found


def by_name(recordings: Sequence[Recording], originals: Ints) -> dict[str, str]:
    """Return the name of each copy, with that of its original."""
    pairs = enumerate(originals)
    return {recordings[copy].title: recordings[n].title for copy, n in pairs if copy != n}


def report(recordings: Sequence[Recording], originals: Ints) -> Ints:
    """Warn of any copies, and return `originals`."""
    if count := np.count_nonzero(originals != np.arange(len(originals))):
        copy, original = next(iter(by_name(recordings, originals).items()))
        warn(
            f"Found {count:,} {'copies' if count > 1 else 'copy'} among "
            f"{len(originals):,} recordings ({copy} is the same as {original}). "
            "A recording and its copies are never both trained on and tested on."
        )
    return originals


def _copied_sounds(sounds: Sequence[Recording]) -> Iterator[tuple[int, int]]:
    """Yield each copy's number and its original's. Only like sketches are compared in full."""
    distinct, sketches = list[int](), np.zeros((SKETCH_BITS // 64, len(sounds)), np.uint64)
    for number, sound in enumerate(sounds):
        with suppress(InputError):  # Whatever goes on to use the file reports it.
            sketch = _sketch(sound)
            distances = np.bitwise_count(sketches[:, : len(distinct)] ^ sketch[:, None]).sum(0)
            near = np.flatnonzero(distances <= SKETCH_BITS / 4)
            for place in near[distances[near].argsort(kind="stable")[:CANDIDATES]]:
                if _same_waveform(sound, sounds[distinct[place]]):
                    yield number, distinct[place]
                    break
            else:
                sketches[:, len(distinct)] = sketch
                distinct.append(number)


def _sketch(sound: Recording) -> NDArray[np.uint64]:
    """Hash a sound to the signs of its Fourier coefficients.

    Unrelated sounds share half of them, even if they hum alike.
    """
    samples = next(filter(np.any, _blocks(sound, SKETCH_RATE, SKETCH_SECONDS)), np.zeros(1))
    padded = np.pad(samples * np.hanning(len(samples)), (0, -len(samples) % SKETCH_BITS))
    coefficients = np.fft.rfft(padded.reshape(-1, SKETCH_BITS).sum(0))[: SKETCH_BITS // 2]
    return np.packbits(coefficients.view(float) > 0).view(np.uint64)


def _same_waveform(a: Recording, b: Recording) -> bool:
    """Whether one sound is a multiple of the other, with little left over at any moment."""
    lossy = a.rate != b.rate or any(x.name.lower().endswith(LOSSY) for x in (a, b))
    rate, tolerance = int(min(a.rate, b.rate)), CODING if lossy else ROUNDING
    for x, y in zip(*(_blocks(x, rate, PIECE_SAMPLES // rate) for x in (a, b)), strict=False):
        x, y = x[: len(y)], y[: len(x)]
        residue = x - y * (x @ y) / max(y @ y, 1e-30)
        moments = np.arange(0, len(x), round(MOMENT_SECONDS * rate))
        left, whole = (np.add.reduceat(z**2, moments) for z in (residue, x))
        usual = whole.sum() / max(np.count_nonzero(whole), 1)
        if (left > tolerance * (whole + usual)).any() or x.any() != y.any():
            return False
    return True


def _blocks(sound: Recording, rate: int, seconds: int) -> Iterator[Numbers]:
    """Yield blocks of `seconds` at `rate`. Each ends with a zero, so that none is empty."""
    for start in np.arange(0, sound.seconds, seconds):
        yield np.concatenate([*audio.samples(sound, rate, start, start + seconds), np.zeros(1)])
