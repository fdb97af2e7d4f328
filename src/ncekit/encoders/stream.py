"""Running an encoder on live input."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from ncekit.data.recordings import Floats, Numbers
from ncekit.encoders.base import Encoder
from ncekit.encoders.export import PACKAGES, StatefulGraph
from ncekit.encoders.readouts import Readout, ReadoutStream
from ncekit.encoders.sequences import Engine, Runner, of_sequences
from ncekit.errors import need_extra
from ncekit.settings import check


class Stream:
    """Turns live input into rows, one for each frame, in constant memory.

    Chunks of any size give the rows that the whole recording would. `stream` of a model or of a
    classifier makes one.
    """

    def __init__(
        self,
        encoder: Encoder,
        rate: float | None,
        engine: Engine,
        readout: Readout | None = None,
        finish: Callable[[Floats], Floats] = np.asarray,
    ) -> None:
        check("engine", engine, Engine)
        encoder = of_sequences(encoder, "Streaming")
        self._modality, self._rate, self._engine = encoder.modality, rate, engine
        self._readout, self._finish = readout or Readout(encoder.width), finish
        self._new_runner: Callable[[], Runner] = encoder.runner
        if engine == "onnx":
            need_extra("onnx", 'engine="onnx"', *PACKAGES)
            graph = StatefulGraph(encoder.layers(), torch.zeros(3, self._modality.channels))
            self._new_runner = partial(_OnnxRunner, graph)
        self._begin()
        example = ReadoutStream(self._readout).push(
            np.zeros((1, encoder.width), np.float32), last=True
        )
        self._nothing = finish(example)[:0]

    @property
    def engine(self) -> Engine:
        """What runs the network: "torch" or "onnx"."""
        return self._engine

    @property
    def frame_seconds(self) -> float:
        """The time from one row to the next."""
        return self._modality.frame_seconds

    @property
    def delay(self) -> float:
        """The most seconds of input from a frame's time until `push` gives its row."""
        front, frames = self._modality.frontend, self._runner.lag + self._readout.lag
        samples = front.span - front.lead + (frames - 0.5) * front.hop
        return samples / self._modality.rate + self._feed.delay

    def push(self, chunk: Any) -> Floats:
        """Take more input, and return the rows that it completes, (new frames, width).

        There may be none. A chunk is (samples,) or (samples, channels), or rows of a data frame.
        """
        samples = self._feed.push(chunk)
        return self._rows(samples, last=False) if len(samples) else self._nothing

    def flush(self) -> Floats:
        """End the recording, and return its remaining rows. The next push begins a new one."""
        rows = self._rows(self._feed.flush(), last=True)
        self._begin()
        return rows

    def _begin(self) -> None:
        self._feed, self._reading = self._modality.feed(self._rate), ReadoutStream(self._readout)
        self._runner = self._new_runner()

    @torch.inference_mode()
    def _rows(self, samples: Floats | Numbers, last: bool) -> Floats:
        front = self._modality.frontend
        frames = front(torch.from_numpy(samples)) if len(samples) else torch.zeros(0, front.width)
        features = np.zeros((0, self._readout.width), np.float32)
        if len(frames) or self._runner.waiting:
            features = self._runner.push(frames, last)
        rows = self._reading.push(features, last)
        return np.asarray(self._finish(rows)) if len(rows) else self._nothing


class _OnnxRunner:
    """On a few frames it is quicker than PyTorch, whose time then goes on calling operators."""

    lag = waiting = 0

    def __init__(self, graph: StatefulGraph) -> None:
        self.graph, self.state = graph, graph.start

    def push(self, frames: torch.Tensor, last: bool) -> Floats:
        features, self.state = self.graph(frames.numpy(), self.state)
        return features
