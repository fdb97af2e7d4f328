"""An encoder with an estimator on top: from recordings to scores, labels and events."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from ncekit.data.frames import Block, PooledRows, fill_unit, pool_lowest, pool_rows, row_width
from ncekit.data.labels.table import BACKGROUND
from ncekit.data.readouts import Readout
from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.data.sequence_modality import SequenceModality, in_time
from ncekit.data.units import Per, Threshold, Unit
from ncekit.encoders.base import Encoder
from ncekit.encoders.passes.passes import Parts
from ncekit.encoders.store import blocks_of, rows_of
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.linear import Linear, as_linear
from ncekit.labelling.familiarity import Familiarity
from ncekit.labelling.head import Head, read_out
from ncekit.labelling.peaks import find_events
from ncekit.outputs import folder
from ncekit.outputs.tables import Columns
from ncekit.settings import check
from ncekit.training.task import Tensors, under


@dataclass(frozen=True)
class Predictor:
    encoder: Encoder
    head: Head
    estimator: Any
    familiar: Familiarity | None = None
    """What the labelled examples were like, if outputs are to flag the items that aren't."""

    @classmethod
    def restore(cls, stored: folder.StoredModel, encoder: Encoder) -> Self:
        encoder = encoder.select((head := stored.section("head", Head)).features)
        shape = (len(head.classes or [0]), row_width(encoder.width, head.unit, encoder.modality))
        weight, bias = (stored.weights.get(f"head.{x}", torch.zeros(0)) for x in ("weight", "bias"))
        if weight.shape != shape or bias.shape != shape[:1]:
            raise folder.damaged(stored.path / folder.CONFIG, "its head doesn't fit the weights")
        classes = np.array(head.classes) if head.classes else None
        linear = Linear(weight.float().numpy(), bias.float().numpy(), classes)
        return cls(encoder, head, linear, Familiarity.restore(stored, shape[1]))

    @property
    def classes(self) -> Array | None:
        return None if self.head.classes is None else np.array(self.head.classes)

    @property
    def has_probabilities(self) -> bool:
        return self.head.classes is not None and hasattr(self.estimator, "predict_proba")

    @property
    def sequences(self) -> SequenceModality:
        return in_time(self.encoder.modality, "Finding events")

    def pooling(self) -> Readout:
        """Return how frames are pooled as they come, so that each gets a score."""
        return self.head.readout(
            self.encoder.width, getattr(self.encoder.modality, "frame_seconds", 1)
        )

    def scores(self, features: Floats) -> Floats:
        """Score rows of features, as (rows, classes), or (rows, 1) for a regression."""
        if not features.shape[0]:  # Not every estimator takes no rows.
            return np.zeros((0, len(self.head.classes or [0])), np.float32)
        if self.has_probabilities:
            return np.asarray(self.estimator.predict_proba(features), np.float32)
        predictions, classes = self.estimator.predict(features)[:, None], self.classes
        return np.asarray(predictions if classes is None else predictions == classes, np.float32)

    def presence(self, scores: Floats) -> Floats:
        """Return what a detector compares with its threshold, for each row."""
        return np.asarray(scores[:, 1:].max(1))

    def columns(self, scores: Floats) -> Columns:
        """Turn scores into an output's `label` and `probability`, and flags into `unfamiliar`."""
        if (classes := self.classes) is None:
            return {"label": scores[:, 0]}
        scores, flags = np.split(scores, [len(classes)], 1)
        best = scores.argmax(1)
        if self.head.threshold is not None:
            best = (1 + scores[:, 1:].argmax(1)) * (self.presence(scores) >= self.head.threshold)
        labels = {"label": classes[best]}
        if self.has_probabilities:
            labels["probability"] = scores[np.arange(len(best)), best]
        if flags.shape[1]:
            labels["unfamiliar"] = flags[:, 0] > 0.5
        return labels

    def weights(self) -> Tensors:
        if (linear := as_linear(self.estimator)) is None:
            raise InputError(
                f"A {type(self.estimator).__name__} can't be stored without pickle. Use "
                "the default estimator or a plain linear one, or save the model and probe it again."
            )
        head = {"head.weight": torch.tensor(linear.weight), "head.bias": torch.tensor(linear.bias)}
        return head | (self.familiar.weights() if self.familiar else {})

    def as_stored(self) -> Self:
        """Return it with its weights laid out as after loading, which decides how sums round."""
        weight, bias = (
            self.weights()[f"head.{x}"].contiguous().numpy() for x in ("weight", "bias")
        )
        return replace(self, estimator=Linear(weight, bias, self.classes))

    def layers(self) -> list[nn.Module]:
        """Return the estimator as modules that give its scores."""
        weights = under("head", self.weights())
        layer = nn.utils.skip_init(nn.Linear, *weights["weight"].shape[::-1])
        layer.load_state_dict(weights)
        return [layer, nn.Softmax(1)] if self.head.classes else [layer]

    def fingerprint(self) -> str:
        """An estimator that isn't linear is known by its scores for fixed features."""
        if linear := as_linear(self.estimator):
            parts = [linear.weight, linear.bias]
        else:
            width = row_width(self.encoder.width, self.head.unit, self.encoder.modality)
            parts = [self.scores(np.random.default_rng(0).normal(0, 0.1, (64, width)).astype("f4"))]
        parts += [x.numpy() for x in self.familiar.weights().values()] if self.familiar else []
        digest = hashlib.sha256(b"".join(x.tobytes() for x in parts)).hexdigest()
        return digest + repr(self.head) + self.encoder.fingerprint()

    def at(self, threshold: float | None) -> Self:
        """Return the same detector with another threshold."""
        check("threshold", threshold, Threshold)
        if threshold is None:
            return self
        if self.head.threshold is None:
            raise InputError(
                "threshold is for events. Add --per event, or probe with --background."
            )
        return replace(self, head=replace(self.head, threshold=float(threshold)))

    def unit(self, per: Per | None, window: float | None, hop: float | None) -> Unit:
        """Return the unit that was asked for, with the probed one's values as defaults."""
        probed = self.head.unit
        per = per or (probed.per if self.head.threshold is None else "item")
        if per == "window" and not window:
            window, hop = probed.window, hop or probed.hop
        unit = fill_unit(Unit(per, window, hop), self.encoder.modality)
        if per == "frame" and probed.per == "item":
            raise InputError(
                "This classifier was probed on items, so it can't label frames. "
                "Use --per window, or probe again with --per frame."
            )
        return unit

    def rows(
        self, recordings: Sequence[Recording], skips: Skips, unit: Unit, flag: bool = False
    ) -> Iterator[PooledRows]:
        """Score each unit. A detector gives a unit the scores of its likeliest frame.

        With `flag`, a predictor that can tell adds a column: the share of it that is unfamiliar.
        """
        flag = flag and self.familiar is not None
        score = self._scores_and_flags if flag else self.scores
        if self.head.threshold is not None:
            frames = self.frames(recordings, skips)
            yield from pool_rows(frames, recordings, unit, self.sequences, pool_lowest)
        elif "frame" in (unit.per, self.head.unit.per):
            frames = self.frames(recordings, skips, score)
            for rows in pool_rows(frames, recordings, unit, self.sequences):
                # The means come first, and the deviations aren't wanted.
                yield replace(rows, values=rows.values[:, : len(self.head.classes or [0]) + flag])
        else:
            for rows in rows_of(self.encoder, recordings, skips, unit):
                yield replace(rows, values=score(rows.values))

    def _scores_and_flags(self, features: Floats) -> Floats:
        assert self.familiar
        return np.column_stack([self.scores(features), self.familiar.is_unfamiliar(features)])

    def frames(
        self,
        recordings: Sequence[Recording],
        skips: Skips,
        score: Callable[[Floats], Floats] | None = None,
    ) -> Iterator[Block]:
        """Score each frame."""
        pooled = self.pooled(recordings, skips)
        return (block.holding((score or self.scores)(block.values)) for block in pooled)

    def pooled(self, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        return read_out(blocks_of(self.encoder, recordings, skips), self.pooling())

    def tracks(self, pooled: Iterable[Block], columns: Array) -> Iterator[Block]:
        """Give the probabilities in which to find events, for the classes in these columns."""
        return (block.holding(self.scores(block.values)[:, columns]) for block in pooled)

    @property
    def shortest(self) -> int:
        """The fewest frames in an event."""
        return self.head.frames(self.sequences.frame_seconds)

    def event_finder(self, window: float | None, threshold: float | None) -> "EventFinder":
        check("threshold", threshold, Threshold)
        modality, head = self.sequences, self.head
        if not self.has_probabilities:
            raise InputError("Events need classes with probabilities. Use --per window.")
        if window and (head.threshold is not None or head.unit.per == "frame"):
            raise InputError("This classifier has a window of its own for events. Drop --window.")
        if window or head.unit.per == "item":
            head = replace(head, unit=fill_unit(Unit("window", window), modality))
        least = next(x for x in (threshold, head.threshold, 0.5) if x is not None)
        return EventFinder(replace(self, head=head), least)


@dataclass(frozen=True)
class EventFinder:
    predictor: Predictor
    threshold: float

    def columns(self, recordings: Sequence[Recording], skips: Skips) -> Parts:
        """Find each recording's events, in order of time."""
        classes, frame = self.predictor.classes, self.predictor.sequences.frame_seconds
        assert classes is not None
        wanted = np.flatnonzero(np.char.lower(classes.astype(str)) != BACKGROUND)
        blocks = self.predictor.pooled(recordings, skips)
        for number, pooled in groupby(blocks, lambda block: block.recording):
            tracks = self.predictor.tracks(pooled, wanted)
            events = find_events(tracks, frame, self.predictor.shortest, self.threshold)
            end = np.minimum(events["end"], recordings[number].seconds)
            times = {"start": events["start"].round(9), "end": end.round(9)}
            labels = {
                "label": classes[wanted[events["kind"]]],
                "probability": events["probability"],
            }
            yield number, times | labels
