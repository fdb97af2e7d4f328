"""The head that labels frames: its context, its training and testing, and its use."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import nn

from ncekit.data.frames import Block
from ncekit.data.readouts import Readout, Surroundings
from ncekit.data.recordings import Floats
from ncekit.encoders.base import Encoder
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.timeline import Timeline
from ncekit.events.features import Features
from ncekit.events.labeller import FrameLabeller, Shares
from ncekit.events.lessons import train
from ncekit.events.marks import Marks
from ncekit.events.tape import Recorder, Tape
from ncekit.labelling.head import MAX_DEPTH, MAX_STEP, Context, Head, HeadConfig, read_out
from ncekit.labelling.peaks import EVENT, find_events
from ncekit.outputs import folder
from ncekit.training.task import Tensors, under

STEPS_A_MARK = 16
# The least probability of an event that is scored. Below it lie countless ripples.
FAINTEST = 1e-3


@dataclass(frozen=True)
class FrameDetector:
    """Trains and tests a labeller on one encoder's frames."""

    features: Features
    marks: Marks
    timeline: Timeline
    suspects: Array
    """Events that another head found."""

    @property
    def context(self) -> Context:
        """It resolves the shortest class, and sees the whole of a long mark from any part of it."""
        frames = self.marks.window / self.features.frame
        step = min(MAX_STEP, 2 * int(frames / STEPS_A_MARK / 2) + 1)
        depth = math.ceil(math.log2(self.marks.longest / self.features.frame / step))
        return Context(step, int(np.clip(depth, 2, MAX_DEPTH)))

    @cached_property
    def tape(self) -> Tape:
        recorder = Recorder(self.marks.events, self.timeline, self.features.frame, self.context)
        blocks = self.features.blocks(range(len(self.timeline.seconds)))
        return recorder.record(blocks, self.features.encoder.width, self.suspects)

    def fit(self, allowed: Array | None = None) -> FrameLabeller:
        """Learn from these rows of the tape, or from all."""
        allowed = np.ones(len(self.tape.places), bool) if allowed is None else allowed
        encoder = self.features.encoder
        return train(self.tape, allowed, self.context, encoder.vary, encoder.steady_width)

    def events(self, timeline: Timeline, fold: int, allowed: Array | bool) -> Array:
        """Find the events in what one fold holds out, having learned from other `allowed` rows."""
        allowed = timeline.trains(fold, self.tape.places) & allowed
        if not allowed[self.tape.centres].any():
            return np.zeros(0, EVENT)
        blocks = self.features.blocks(timeline.recordings_of(fold))
        tracks = _tracks(read_out(blocks, _readout(self.fit(allowed))))
        events = find_events(tracks, self.features.frame, 1, FAINTEST)
        return np.asarray(events[timeline.fold_of(events) == fold])


@dataclass(frozen=True, kw_only=True)
class FrameHead(Head):
    """Its readout is the labeller, and so the rows that it scores are logits."""

    estimator: FrameLabeller

    @classmethod
    def restore(cls, config: HeadConfig, stored: folder.StoredModel, encoder: Encoder) -> Self:
        damaged = folder.damaged(stored.path / folder.CONFIG, "its head doesn't fit the weights")
        if not config.context or config.threshold is None or len(config.classes or []) < 2:
            raise damaged
        sizes = encoder.width, len(config.classes or []) - 1
        with torch.device("meta"):
            labeller = FrameLabeller(*sizes, config.context)
        weights = {name: x.float() for name, x in under("head", stored.weights).items()}
        try:
            labeller.load_state_dict(weights, assign=True)
        except RuntimeError as error:
            raise damaged from error
        return cls(**vars(config), estimator=labeller.requires_grad_(False))

    @property
    def has_probabilities(self) -> bool:
        return True

    def readout(self, encoder: Encoder) -> Readout:
        return _readout(self.estimator)

    def scores(self, features: Floats) -> Floats:
        return np.asarray(Shares()(torch.from_numpy(features)))

    def presence(self, scores: Floats) -> Floats:
        """Classes that sound at once share the probability that the background leaves."""
        return 1 - scores[:, 0]

    def tracks(self, pooled: Iterable[Block], columns: Array) -> Iterator[Block]:
        """Each class has its own probability, so that two at once take nothing from each other."""
        return _tracks(pooled)

    def shortest(self, frame_seconds: float) -> int:
        return 1

    def weights(self) -> Tensors:
        return {f"head.{name}": x for name, x in self.estimator.state_dict().items()}

    def layers(self) -> list[nn.Module]:
        return [Shares()]


def _readout(labeller: FrameLabeller) -> Surroundings:
    return Surroundings(labeller.each, labeller.around, labeller.around.context.lag)


def _tracks(logits: Iterable[Block]) -> Iterator[Block]:
    return (block.holding(torch.from_numpy(block.values).sigmoid().numpy()) for block in logits)
