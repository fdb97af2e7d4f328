"""Mixing channels down to one, without letting those in opposite phase cancel.

The channels are averaged. One that opposes the sum of those before it is inverted first. That is
judged from the sound around each step of a fixed grid, so a stream, an excerpt and a whole file
give the same samples.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ncekit.data.recordings import Floats, Numbers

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
