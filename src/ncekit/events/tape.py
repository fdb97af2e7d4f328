"""The frames that a labeller learns from, in bounded memory, and what it should say of each."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ncekit.data.frames import Block
from ncekit.data.recordings import Floats, Ints, Numbers
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.timeline import Timeline
from ncekit.labelling.head import Context

MAX_NUMBERS = 24_000_000
# A tape that can't hold everything holds whole excerpts, each so many times the labeller's reach.
REACHES = 8
# Marks of one class that lie closer than this many steps are parted, or they would be one event.
GAP, GAP_WEIGHT = 2, 3


@dataclass(frozen=True)
class Tape:
    """Rows in order of time, each the average of one step's frames."""

    values: Floats
    positions: Ints
    """Rows follow one another in a recording if these differ by 1."""
    places: Numbers
    """On the timeline."""
    targets: Array
    """(rows, classes): whether each class is present."""
    weights: Array
    """(rows, classes): 0 where nobody has checked."""
    centres: Ints
    """The middle row of each mark that the tape holds."""
    kinds: Ints
    """The class of each of those marks."""


class Recorder:
    """Lays the recordings' steps end to end, and records the excerpts that teach most."""

    def __init__(self, marks: Array, timeline: Timeline, frame: float, context: Context) -> None:
        self.marks, self.timeline, self.context = marks, timeline, context
        self.seconds, self.excerpt = frame * context.step, REACHES * (context.reach + 1)
        self.lengths = np.ceil(timeline.seconds / self.seconds).astype(int) + 1
        spans = (self.lengths // self.excerpt + 2) * self.excerpt
        self.firsts, self.excerpts = spans.cumsum() - spans, spans.sum() // self.excerpt

    def record(self, blocks: Iterable[Block], width: int, suspects: Array) -> Tape:
        """`suspects` are another head's events, which show where the hard background lies."""
        classes = int(self.marks["kind"].max()) + 1
        kept = self._choose(MAX_NUMBERS // (width + classes), suspects)
        parts = []
        for block in blocks:
            steps = (block.first + np.arange(len(block.values))) // self.context.step
            rows = kept[(positions := self.firsts[block.recording] + steps) // self.excerpt]
            parts.append(_sums(positions[rows], block.values[rows], np.ones(rows.sum(), "f4")))
        positions, values, counts = _sums(*map(np.concatenate, zip(*parts, strict=True)))
        values /= counts[:, None]
        return self._labelled(values, positions, classes)

    def _choose(self, most: int, suspects: Array) -> Array:
        """Keep up to half as many rows with marks, and then the hardest and random background."""
        everywhere = np.arange(self.excerpts) * self.excerpt
        owners = self.firsts.searchsorted(everywhere, "right") - 1
        sizes = (self.firsts[owners] + self.lengths[owners] - everywhere).clip(0, self.excerpt)
        rng, marked = np.random.default_rng(0), np.zeros(self.excerpts, bool)
        for first, stop in zip(*self._steps(self.marks), strict=True):
            around = max(first - self.context.reach, 0), stop + self.context.reach
            marked[around[0] // self.excerpt : around[1] // self.excerpt + 1] = True
        order = rng.permutation(np.flatnonzero(marked))
        worth = np.zeros(self.excerpts)
        np.maximum.at(worth, self._steps(suspects)[0] // self.excerpt, suspects["probability"])
        worth += rng.uniform(0, 0.2, self.excerpts)
        worth[marked] = rng.uniform(0, 0.2, len(order))
        worth *= marked | self.timeline.is_checked(self._places(everywhere + sizes // 2))
        worth[order[sizes[order].cumsum() <= most // 2]] = np.inf
        order, kept = (-worth).argsort(kind="stable"), np.zeros(self.excerpts, bool)
        kept[order[sizes[order].cumsum() <= most]] = True
        return kept

    def _labelled(self, values: Floats, positions: Ints, classes: int) -> Tape:
        marks = np.sort(self.marks, order=["recording", "kind", "start"])
        (firsts, stops), kinds = self._steps(marks), marks["kind"]
        lows, highs = positions.searchsorted(firsts), positions.searchsorted(stops)
        targets = np.zeros((len(values), classes), bool)
        for low, high, kind in zip(lows, highs, kinds, strict=True):
            targets[low:high, kind] = True
        places = self._places(positions)
        weights = (self.timeline.is_checked(places)[:, None] | targets).astype(np.uint8)
        close = (kinds[1:] == kinds[:-1]) & (firsts[1:] - stops[:-1] <= GAP)
        close &= np.minimum(np.diff(firsts), np.diff(stops)) > GAP
        for number in np.flatnonzero(close):
            first = (stops[number] + firsts[number + 1] - GAP) // 2
            rows = slice(*positions.searchsorted([first, first + GAP]))
            targets[rows, kinds[number]], weights[rows, kinds[number]] = False, GAP_WEIGHT
        held = highs > lows
        centres = (lows + highs)[held] // 2
        return Tape(values, positions, places, targets, weights, centres, kinds[held])

    def _steps(self, events: Array) -> tuple[Ints, Ints]:
        """Return the position of each one's first step, and that after its last."""
        first, stop = (np.rint(events[x] / self.seconds).astype(int) for x in ("start", "end"))
        origins, first = self.firsts[events["recording"]], np.maximum(first, 0)
        return origins + first, origins + np.maximum(stop, first + 1)

    def _places(self, positions: Ints) -> Numbers:
        owners = self.firsts.searchsorted(positions, "right") - 1
        times = (positions - self.firsts[owners] + 0.5) * self.seconds
        ends = np.nextafter(self.timeline.seconds[owners], 0)
        return np.asarray(self.timeline.offsets[owners] + np.minimum(times, ends))


def _sums(positions: Ints, values: Floats, counts: Floats) -> tuple[Ints, Floats, Floats]:
    """Add up the neighbouring rows that have one position."""
    firsts = np.flatnonzero(np.diff(positions, prepend=-1))
    if len(firsts) == len(positions):
        return positions, values, counts
    return positions[firsts], np.add.reduceat(values, firsts), np.add.reduceat(counts, firsts)
