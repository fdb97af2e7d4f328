"""From recordings to a classifier's scores, labels and events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from ncekit.data.frames import Block
from ncekit.data.labels import BACKGROUND
from ncekit.data.pooling import Rows, lowest, rows_of
from ncekit.data.readouts import Readout
from ncekit.data.recordings import Recording, Skips
from ncekit.errors import InputError
from ncekit.evaluation.events import find_events
from ncekit.features.passes import Parts
from ncekit.labelling.head import read_out
from ncekit.labelling.judge import Judge
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.settings.rules import check
from ncekit.settings.units import Per, Threshold, Unit


@dataclass(frozen=True)
class Labeller(Judge):
    fitted: CPCEncoder

    @property
    def readout(self) -> Readout:
        frame = self.fitted.plan.domain.frame_seconds
        return self.head.readout(self.fitted.width(self.head.features), frame)

    def at(self, threshold: float | None) -> "Labeller":
        """A detector with another threshold."""
        check("threshold", threshold, Threshold)
        if threshold is None:
            return self
        if self.head.threshold is None:
            raise InputError(
                "threshold is for events. Add --per event, or probe with --background."
            )
        return replace(self, head=replace(self.head, threshold=float(threshold)))

    def unit(self, per: Per | None, window: float | None, hop: float | None) -> Unit:
        probed = self.head.unit
        if per == "frame" and probed.per == "item":
            raise InputError(
                "This classifier was probed on items, so it can't label frames. "
                "Use --per window, or probe again with --per frame."
            )
        per = per or (probed.per if self.head.threshold is None else "item")
        if per == "window" and not window:
            return Unit("window", probed.window, hop or probed.hop)
        return Unit(per, window, hop)

    def rows(self, recordings: Sequence[Recording], skips: Skips, unit: Unit) -> Iterator[Rows]:
        """Of scores. A detector gives an item or a window those of its likeliest frame."""
        plan, unit = self.fitted.plan, self.fitted.plan.filled(unit)
        if self.head.threshold is not None:
            yield from rows_of(
                self.frames(recordings, skips), recordings, unit, plan.domain, lowest
            )
        elif "frame" in (unit.per, self.head.unit.per):
            for rows in rows_of(self.frames(recordings, skips), recordings, unit, plan.domain):
                # The means come first, and the deviations aren't wanted.
                yield replace(rows, values=rows.values[:, : len(self.head.classes or [0])])
        else:
            for rows in self.fitted.rows(recordings, skips, unit, self.head.features):
                yield replace(rows, values=self.scores(rows.values))

    def for_events(self, window: float | None, threshold: float | None) -> "Finder":
        check("threshold", threshold, Threshold)
        if not self.has_probabilities:
            raise InputError("Events need classes with probabilities. Use --per window.")
        head = self.head
        if window and (head.threshold is not None or head.unit.per == "frame"):
            raise InputError("This classifier has a window of its own for events. Drop --window.")
        if window or head.unit.per == "item":
            head = replace(head, unit=self.fitted.plan.filled(Unit("window", window)))
        least = next(x for x in (threshold, head.threshold, 0.5) if x is not None)
        return Finder(replace(self, head=head), least)

    def frames(self, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        blocks = self.fitted.blocks(recordings, skips, self.head.features)
        return (x.holding(self.scores(x.values)) for x in read_out(blocks, self.readout))


@dataclass(frozen=True)
class Finder:
    labeller: Labeller
    threshold: float

    def columns(self, recordings: Sequence[Recording], skips: Skips) -> Parts:
        """Each recording's events, in order of time."""
        classes, frame = self.labeller.classes, self.labeller.fitted.plan.domain.frame_seconds
        assert classes is not None
        wanted = np.flatnonzero(np.char.lower(classes.astype(str)) != BACKGROUND)
        frames, blocks = self.labeller.head.frames(frame), self.labeller.frames(recordings, skips)
        for number, own in groupby(blocks, lambda block: block.recording):
            tracks = (block.holding(block.values[:, wanted]) for block in own)
            events = find_events(tracks, frame, frames, self.threshold)
            end = np.minimum(events["end"], recordings[number].seconds)
            times = {"start": events["start"].round(9), "end": end.round(9)}
            labels = {
                "label": classes[wanted[events["kind"]]],
                "probability": events["probability"],
            }
            yield number, times | labels
