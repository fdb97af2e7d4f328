"""Live input to rows, one for each frame."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ncekit.data.recordings import Floats, Numbers
from ncekit.models.cpc.fitted import Fitted
from ncekit.nn.readouts import Reading, Readout
from ncekit.settings.cpc import Features


class Stream:
    """Chunks of any size give the frames that the whole recording would, in constant memory."""

    def __init__(
        self,
        fitted: Fitted,
        rate: float | None,
        features: Features,
        readout: Readout,
        finish: Callable[[Floats], Floats],
    ) -> None:
        self._embedder, self._domain = fitted.embedder(features), fitted.plan.domain
        self._rate, self._readout, self._finish = rate, readout, finish
        self._embedder.network.eval()
        self._begin()
        example = Reading(readout).push(torch.zeros(1, readout.width), last=True)
        self._nothing = finish(example.numpy())[:0]

    @property
    def delay(self) -> float:
        """The most seconds of input from a frame's time until `push` gives its row."""
        front, frames = self._domain.frontend, self._run.lag + self._readout.lag
        samples = front.span - front.lead + (frames - 0.5) * front.hop
        return samples / self._domain.rate + self._feed.delay

    def push(self, chunk: Any) -> Floats:
        """The rows that this chunk completes, (new frames, width). There may be none."""
        return self._rows(self._feed.push(chunk), last=False)

    def flush(self) -> Floats:
        """The remaining rows. The next push then begins a new recording."""
        rows = self._rows(self._feed.flush(), last=True)
        self._begin()
        return rows

    def _begin(self) -> None:
        self._feed, self._run = self._domain.feed(self._rate), self._embedder.run()
        self._reading = Reading(self._readout)

    @torch.inference_mode()
    def _rows(self, samples: Floats | Numbers, last: bool) -> Floats:
        if not (len(samples) or last):
            return self._nothing
        front, run, device = self._domain.frontend, self._run, self._embedder.network.mean.device
        frames = front(torch.from_numpy(samples)) if len(samples) else torch.zeros(0, front.width)
        features = torch.zeros(0, self._readout.width)
        if len(frames) or run.waiting:
            contexts, latents = run.push(run.prepare(frames.to(device)), last)
            features = (contexts if self._embedder.features == "c" else latents).cpu()
        rows = self._reading.push(features, last).numpy()
        return np.asarray(self._finish(rows)) if len(rows) else self._nothing
