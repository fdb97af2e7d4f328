"""Running a network over a recording of any length, a block of frames at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ncekit.cpc.network import Reach, SequenceNetwork

# Frames that the encoder takes at once: few enough for its layers to stay in the cache.
PIECE = 512


def run_padded(network: SequenceNetwork, clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the padded contexts and latents of a batch of whole clips.

    A causal network's frames ignore the padding.
    """
    frames = pad_sequence(list(clips), batch_first=True)
    rows = frames.split(max(1, PIECE // frames.shape[1]))
    latents = torch.cat([network.encode(piece) for piece in rows])
    return network.summarise(latents)[0], latents


class StatefulRun:
    """Runs a network block by block, carrying its state so that the result is that of one call."""

    lag = waiting = 0

    def __init__(self, network: SequenceNetwork, reach: Reach) -> None:
        self.network, self.behind = network, reach.behind
        self.history = network.mean.new_zeros(0, len(network.mean))
        self.state: Tensor | None = None

    def prepare(self, frames: Tensor) -> Tensor:
        """Encode the next (frames, channels) for `push`. It may run ahead of `push`."""
        return torch.cat([self._encode(piece) for piece in frames.split(PIECE)])

    def push(self, latents: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        """Return the next contexts and latents, both (frames, width)."""
        contexts, self.state = self.network.summarise(latents[None], self.state)
        return contexts[0], latents

    def _encode(self, frames: Tensor) -> Tensor:
        seen = torch.cat([self.history, frames])
        self.history = seen[max(0, len(seen) - self.behind) :]
        return self.network.encode(seen[None])[0, -len(frames) :]


class WindowedRun:
    """Runs a user's modules on overlapping windows, no longer than those they trained on."""

    def __init__(self, network: SequenceNetwork, reach: Reach, window: int) -> None:
        self.network, self.window = network, window
        self.warm_up, self.ahead = window // 2, min(reach.ahead, window // 4)
        self.pending = network.mean.new_zeros(0, len(network.mean))
        self.done, self.lag = 0, window

    @property
    def waiting(self) -> int:
        """The number of frames that were pushed and have no output yet."""
        return len(self.pending) - self.done

    def prepare(self, frames: Tensor) -> Tensor:
        return frames

    def push(self, frames: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        """Return the contexts and latents that are ready. Unless `last`, some frames may wait."""
        self.pending = torch.cat([self.pending, frames])
        parts = []
        while len(self.pending) > self.window:
            stop = self.window - self.ahead
            parts.append(self._run(stop))
            self.pending, self.done = self.pending[stop - self.warm_up :], self.warm_up
        parts.append(self._run(len(self.pending) if last else self.done))
        contexts, latents = zip(*parts, strict=True)
        return torch.cat(contexts), torch.cat(latents)

    def _run(self, stop: int) -> tuple[Tensor, Tensor]:
        window = self.pending[: self.window]
        # A short clip is filled up as in training, since the modules may need a whole window.
        window = torch.cat([window, window[-1:].expand(self.window - len(window), -1)])
        contexts, latents = self.network(window[None])
        return contexts[0, self.done : stop], latents[0, self.done : stop]
