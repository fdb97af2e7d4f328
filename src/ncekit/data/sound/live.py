"""Sound as it arrives: chunks of any size in, blocks of whole frames at the model's rate out."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import soxr

from ncekit.data.recordings import Floats
from ncekit.data.sound.mixing import MAX_CHANNELS, Mixer
from ncekit.errors import InputError


class FrameCutter:
    """Cuts a stream of samples into blocks that hold whole frames.

    Frame t covers `span` samples from t × hop − lead, with zeros outside the recording.

    There is a frame for each hop whose centre is inside it, and at least one. A block is empty if
    it holds no frame.
    """

    def __init__(self, hop: int, span: int, lead: int) -> None:
        self.hop, self.span = hop, span
        self.pending, self.skip = np.zeros(max(lead, 0), np.float32), max(-lead, 0)
        self.total = self.made = 0

    def push(self, samples: Floats) -> Floats:
        """Add samples, and return a block with the frames that they complete."""
        self.total += len(samples)
        self.pending = np.concatenate([self.pending, samples[self.skip :]])
        self.skip = max(0, self.skip - len(samples))
        return self._take((len(self.pending) - self.span) // self.hop + 1)

    def flush(self, samples: Floats) -> Floats:
        """Add the last samples, and return a block with all the frames that remain."""
        made, block = self.made, self.push(samples)
        head = block[: (self.made - made) * self.hop]
        self.pending = np.concatenate([head, self.pending, np.zeros(self.span + self.hop, "f4")])
        return self._take(max(self.total > 0, (self.total + self.hop // 2) // self.hop) - made)

    def _take(self, count: int) -> Floats:
        if count <= 0:
            return self.pending[:0]
        block = self.pending[: (count - 1) * self.hop + self.span]
        self.pending, self.made = self.pending[count * self.hop :], self.made + count
        return block


def cut_frames(blocks: Iterable[Floats], hop: int, span: int, lead: int) -> Iterator[Floats]:
    """Cut a whole recording into blocks of whole frames.

    The last frames join those before them, so that a short clip is one block.
    """
    cutter, held = FrameCutter(hop, span, lead), np.zeros(0, np.float32)
    for block in blocks:
        if len(ready := cutter.push(held)):
            yield ready
        held = block
    if len(ready := cutter.flush(held)):
        yield ready


class SoundFeed:
    """Live sound, which is mixed to mono, resampled from `given` to `rate` and cut to frames."""

    def __init__(self, given: float, rate: int, cutter: FrameCutter) -> None:
        self.given, self.rate, self.cutter = given, rate, cutter
        self.resampler = None if given == rate else soxr.ResampleStream(given, rate, 1)
        self.mixer = Mixer(given, 1)

    @property
    def delay(self) -> float:
        """The most seconds of input that resampling, and mixing the channels so far, hold back.

        soxr works in blocks whose size depends on the rates, so this is measured on silence.
        """
        mixing = self.mixer.ahead / self.given
        if self.resampler is None:
            return mixing
        trial, step = soxr.ResampleStream(self.given, self.rate, 1), np.zeros(16, np.float32)
        made = np.cumsum([len(trial.resample_chunk(step)) for _ in range(1 << 15)])
        given = len(step) * np.arange(2, len(made) + 2)
        return mixing + float((given / self.given - made / self.rate).max())

    def push(self, chunk: Any) -> Floats:
        """Add a chunk of (samples,) or (samples, channels), and return the completed frames."""
        array = np.asarray(chunk)
        if array.dtype.kind not in "fiu" or array.ndim > 2:
            raise InputError(
                "A chunk must be numbers of shape (samples,) or (samples, channels), "
                f"not {array.dtype} of shape {array.shape}."
            )
        array = np.atleast_1d(array).astype(np.float32, copy=False)
        if array.ndim == 2 and not 0 < array.shape[1] <= MAX_CHANNELS:
            raise InputError(f"A chunk of shape {array.shape} must be (samples, channels).")
        block = check_finite(array[:, None] if array.ndim == 1 else array, "A chunk")
        earlier = np.zeros(0, np.float32)
        if len(block) and block.shape[1] != self.mixer.channels:
            earlier, self.mixer = self.mixer.flush(), Mixer(self.given, block.shape[1])
        samples = np.append(earlier, self.mixer.push(block.reshape(-1, self.mixer.channels)))
        return self.cutter.push(self._resampled(samples, last=False))

    def flush(self) -> Floats:
        """End the recording, and return the frames that remain."""
        return self.cutter.flush(self._resampled(self.mixer.flush(), last=True))

    def _resampled(self, samples: Floats, last: bool) -> Floats:
        return samples if self.resampler is None else self.resampler.resample_chunk(samples, last)


def check_finite(block: Floats, name: str) -> Floats:
    """Return the block, or fail if it has samples that are NaN, infinite or huge."""
    if not np.abs(block).max(initial=0) < 1e12:
        raise InputError(f"{name}: has samples that are NaN, infinite or huge. Export it again.")
    return block
