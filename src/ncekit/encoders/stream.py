"""Live input to rows, one for each frame."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ncekit.data.readouts import Reading, Readout
from ncekit.data.recordings import Floats, Numbers
from ncekit.export.writing import has_onnx
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.settings.cpc import Features


class Stream:
    """Chunks of any size give the frames that the whole recording would, in constant memory."""

    def __init__(
        self,
        fitted: CPCEncoder,
        rate: float | None,
        features: Features,
        readout: Readout,
        finish: Callable[[Floats], Floats],
    ) -> None:
        self._domain, self._rate = fitted.plan.domain, rate
        self._readout, self._finish = readout, finish
        self._feed, self._reading = self._domain.feed(rate), Reading(readout)
        self._network = _network(fitted, features)
        example = Reading(readout).push(np.zeros((1, readout.width), np.float32), last=True)
        self._nothing = finish(example)[:0]

    @property
    def delay(self) -> float:
        """The most seconds of input from a frame's time until `push` gives its row."""
        front, frames = self._domain.frontend, self._network.lag + self._readout.lag
        samples = front.span - front.lead + (frames - 0.5) * front.hop
        return samples / self._domain.rate + self._feed.delay

    def push(self, chunk: Any) -> Floats:
        """The rows that this chunk completes, (new frames, width). There may be none."""
        samples = self._feed.push(chunk)
        return self._rows(samples, last=False) if len(samples) else self._nothing

    def flush(self) -> Floats:
        """The remaining rows. The next push then begins a new recording."""
        rows = self._rows(self._feed.flush(), last=True)
        self._feed, self._reading = self._domain.feed(self._rate), Reading(self._readout)
        self._network.begin()
        return rows

    @torch.inference_mode()
    def _rows(self, samples: Floats | Numbers, last: bool) -> Floats:
        front = self._domain.frontend
        frames = front(torch.from_numpy(samples)) if len(samples) else torch.zeros(0, front.width)
        features = np.zeros((0, self._readout.width), np.float32)
        if len(frames) or self._network.waiting:
            features = self._network.push(frames, last)
        rows = self._reading.push(features, last)
        return np.asarray(self._finish(rows)) if len(rows) else self._nothing


class _InTorch:
    def __init__(self, fitted: CPCEncoder, features: Features) -> None:
        self.embedder = fitted.embedder(features)
        self.embedder.network.eval()
        self.begin()
        self.lag = self.run.lag

    @property
    def waiting(self) -> int:
        return self.run.waiting

    def begin(self) -> None:
        self.run = self.embedder.run()

    def push(self, frames: torch.Tensor, last: bool) -> Floats:
        prepared = self.run.prepare(frames.to(self.embedder.network.mean.device))
        return self.run.push(prepared, last)[self.embedder.features == "z"].cpu().numpy()


class _InOnnx:
    """On a few frames, most of PyTorch's time goes on calling its operators."""

    lag = waiting = 0

    def __init__(self, fitted: CPCEncoder, features: Features) -> None:
        from ncekit.export.running import Compiled

        shape = (fitted.plan.domain.channels,)
        self.graph = Compiled(fitted.modules(features), shape, fitted.width(features))
        self.begin()

    def begin(self) -> None:
        self.state = self.graph.start

    def push(self, frames: torch.Tensor, last: bool) -> Floats:
        features, self.state = self.graph(frames.numpy(), self.state)
        return features


def _network(fitted: CPCEncoder, features: Features) -> _InTorch | _InOnnx:
    fast = has_onnx() and not fitted.embedder(features).windowed
    return (_InOnnx if fast else _InTorch)(fitted, features)
