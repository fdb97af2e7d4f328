"""Sound in chunks of any size: mixing it to mono, resampling it, and cutting it into frames.

The channels are averaged. One that opposes the sum of those before it is inverted first. That is
judged from the sound around each step of a fixed grid, so a stream, an excerpt and a whole file
give the same samples.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from ncekit.data.recordings import Floats, Numbers
from ncekit.errors import InputError

MAX_CHANNELS = 64
"""More are averaged as they are, since the work grows with their square."""
STEP_SECONDS, MIN_STEP = 0.008, 64
STEPS_BEHIND, STEPS_AHEAD, CHUNK = 32, 2, 1 << 19
# A channel's weight falls from 1 to −1 between these correlations.
CORRELATIONS = -0.5, -0.7


class Mixer:
    """Turns chunks of (samples, channels) to mono. Of several channels, it holds `ahead` back."""

    def __init__(self, rate: float, channels: int) -> None:
        self.channels, self.step = channels, max(MIN_STEP, round(STEP_SECONDS * rate))
        self.ahead = (STEPS_AHEAD + 1) * self.step * (1 < channels <= MAX_CHANNELS)
        self.pending = np.zeros((0, channels), np.float32)
        self.earlier = np.zeros((STEPS_BEHIND if self.ahead else 0, channels, channels))

    def first_needed(self, sample: int) -> int:
        """Return the sample to read from, so that this one is mixed as in the whole recording."""
        return max(0, sample // self.step - STEPS_BEHIND) * self.step if self.ahead else sample

    def push(self, chunk: Floats) -> Floats:
        """Add a chunk, and return the mono samples that are now settled."""
        if not self.ahead:
            return _mean(chunk)
        self.pending = np.concatenate([self.pending, chunk])
        if (count := len(self.pending) // self.step - STEPS_AHEAD) < 1:
            return np.zeros(0, np.float32)
        steps = self.pending[: (count + STEPS_AHEAD) * self.step]
        steps = steps.reshape(-1, self.step, self.channels)
        products = np.concatenate([self.earlier, _covariances(steps)])
        around = sliding_window_view(products, STEPS_BEHIND + STEPS_AHEAD, 0)
        # A few loud samples at the edge of either span can oppose by chance, so both must agree.
        spans = around, around[..., STEPS_BEHIND - 1 : STEPS_BEHIND + 1]
        weights = _weights(np.stack([span.sum(-1) for span in spans]))
        self.earlier = products[count : count + STEPS_BEHIND]
        ready, self.pending = np.split(self.pending, [count * self.step])
        mixed = _mean(ready)
        if (weights < 1).any():
            # Weights change gradually from each step's start to the next, so that nothing clicks.
            ends = (weights - 1) / self.channels
            first, last = (steps[:count] @ x[..., None] for x in (ends[:-1], ends[1:]))
            mixed += (first + (last - first) * (np.arange(self.step) / self.step)[:, None]).ravel()
        return mixed

    def flush(self) -> Floats:
        """End the recording, and return the samples that remain."""
        if not (count := len(self.pending)):
            return np.zeros(0, np.float32)
        return self.push(self.pending[-1:].repeat(self.ahead, 0))[:count]

    def mix(self, chunks: Iterable[Floats]) -> Iterator[Floats]:
        """Mix all of a recording's chunks. The last samples join those before them."""
        held = np.zeros(0, np.float32)
        for chunk in chunks:
            if len(held):
                yield held
            held = self.push(chunk)
        if len(rest := self.flush()):
            held = np.append(held, rest)
        if len(held):
            yield held

    def mix_whole(self, block: Floats) -> Floats:
        """Mix a recording that is in memory. Mono isn't copied."""
        if not self.ahead:
            return _mean(block)
        return np.concatenate([*self.mix(np.array_split(block, 1 + block.size // CHUNK))])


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


def _mean(block: Floats) -> Floats:
    channels = block.shape[1]
    mixed: Floats = block[:, 0] if channels == 1 else block @ np.full(channels, 1 / channels, "f4")
    return np.ascontiguousarray(mixed)


def _covariances(steps: Floats) -> Numbers:
    """Turn (steps, samples, channels) to (steps, channels, channels)."""
    centred = np.array(steps.transpose(0, 2, 1), order="C")
    centred -= centred.mean(2, keepdims=True)
    return np.asarray(np.einsum("sit,sjt->sij", centred, centred), float)


def _weights(covariances: Numbers) -> Numbers:
    """Weigh each channel by its highest correlation with the weighted sum of those before it.

    This turns (spans, steps, channels, channels) to (steps, channels).
    """
    weights, power = np.ones(covariances.shape[1:3]), covariances[..., 0, 0]
    for channel in range(1, covariances.shape[-1]):
        shared = (weights[:, :channel] * covariances[..., channel, :channel]).sum(-1)
        added = covariances[..., channel, channel]
        correlation = (shared / np.sqrt(np.maximum(power * added, 1e-60))).max(0)
        weights[:, channel] = weight = np.interp(correlation, CORRELATIONS[::-1], [-1, 1])
        power = power + 2 * weight * shared + weight**2 * added
    return weights
