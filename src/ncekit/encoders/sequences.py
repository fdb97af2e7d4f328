"""Encoders of data that runs in time, which can also stream and be exported frame by frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import nn

from ncekit.data.recordings import Floats, Numbers
from ncekit.data.sequence_modality import SequenceModality, in_time
from ncekit.encoders.base import Encoder
from ncekit.encoders.export import PACKAGES, Exported, StatefulGraph, export_sequences
from ncekit.encoders.readouts import Readout, ReadoutStream
from ncekit.encoders.tracing import pooling_layers
from ncekit.errors import need_extra
from ncekit.outputs.output import Output
from ncekit.settings import check

Engine = Literal["torch", "onnx"]


class Runner(Protocol):
    """Takes one recording's frames as they come, and keeps the state between them."""

    @property
    def lag(self) -> int:
        """How many frames must follow one before its features come."""

    @property
    def waiting(self) -> int:
        """How many frames have given no features yet."""

    def push(self, frames: torch.Tensor, last: bool) -> Floats: ...


@dataclass(frozen=True)
class SequenceEncoder(Encoder):
    @property
    def modality(self) -> SequenceModality:
        raise NotImplementedError

    @property
    def steady_width(self) -> int:
        """How many of the last features sum up a recording so far, and say nothing of a moment."""
        return 0

    def vary(self, features: torch.Tensor, background: torch.Tensor) -> torch.Tensor:
        """Change (crops, frames, width) at random, as other recordings of their events might be.

        `background` has crops with no events, and no more of them.
        """
        return features

    def layers(self) -> list[nn.Module]:
        """Return the modules from the modality's frames to features, as ONNX can run them."""
        raise NotImplementedError

    def runner(self) -> Runner:
        """Begin a recording in PyTorch."""
        return _Stateless(nn.Sequential(*self.layers()))

    def reference(self, frames: torch.Tensor) -> Floats:
        """Compute a whole recording's features on the CPU, to check an export by."""
        return self.runner().push(frames, last=True)

    def export(
        self,
        output: Output,
        name: str,
        layers: Sequence[nn.Module] = (),
        pooling: Readout | None = None,
        **notes: Any,
    ) -> Exported:
        readout = pooling or Readout(self.width)
        modules = [*self.layers(), *pooling_layers(pooling), *layers]

        @torch.no_grad()
        def expected(frames: torch.Tensor) -> Floats:
            rows, _ = readout(self.reference(frames), ReadoutStream(readout).state)
            return _Stateless(nn.Sequential(*layers)).push(torch.from_numpy(rows), last=True)

        notes = self.modality.notes() | ({"lag": readout.lag} if pooling else {}) | notes
        return export_sequences(output, self.modality.frontend, modules, name, notes, expected)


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


def of_sequences(encoder: Encoder, what: str) -> SequenceEncoder:
    """Return the encoder if its data runs in time, which `what` needs."""
    in_time(encoder.modality, what)
    assert isinstance(encoder, SequenceEncoder)
    return encoder


@dataclass(frozen=True)
class _Stateless:
    module: nn.Module
    lag: int = 0
    waiting: int = 0

    @torch.no_grad()
    def push(self, frames: torch.Tensor, last: bool) -> Floats:
        features: Floats = self.module(frames).numpy()
        return features


class _OnnxRunner:
    """On a few frames it is quicker than PyTorch, whose time then goes on calling operators."""

    lag = waiting = 0

    def __init__(self, graph: StatefulGraph) -> None:
        self.graph, self.state = graph, graph.start

    def push(self, frames: torch.Tensor, last: bool) -> Floats:
        features, self.state = self.graph(frames.numpy(), self.state)
        return features
