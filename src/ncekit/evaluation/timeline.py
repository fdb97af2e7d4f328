"""Recordings laid end to end, and which parts of them each fold of a detector holds out."""

from dataclasses import dataclass, replace

import numpy as np

from ncekit.errors import InputError, warn
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.splits import FOLDS, MIN_CLUSTERS, deal, units_of
from ncekit.outputs.metrics import duration

NEVER, INNER_FOLDS = -1, 3


@dataclass(frozen=True)
class Timeline:
    """A place is a time on that line. It is cut into pieces, which begin at `edges`."""

    offsets: Array
    """Where each recording begins."""
    seconds: Array
    edges: Array
    folds: Array
    """The one that holds each piece out, or `NEVER`."""
    clusters: Array
    """Pieces with the same number aren't independent."""
    units: Array
    """Pieces with the same number are of one recording or group."""
    gap: float
    method: str
    checked: Array
    """Whether all the events in each piece are marked. No other is tested, or is background."""

    @property
    def count(self) -> int:
        return int(self.folds.max()) + 1

    @property
    def tested(self) -> list[int]:
        """The recordings that have some held-out time."""
        return self._recordings(self.folds != NEVER)

    @property
    def tested_seconds(self) -> Array:
        """How much of each piece is tested."""
        ends = (self.offsets + self.seconds)[self._owners(self.edges)]
        lengths = np.minimum(np.append(self.edges[1:], np.inf), ends) - self.edges
        return np.asarray(lengths.clip(0) * (self.checked & (self.folds != NEVER)))

    def recordings_of(self, fold: int) -> list[int]:
        return self._recordings(self.folds == fold)

    def places(self, events: Array) -> Array:
        """Return the places of the events' centres."""
        return np.asarray(self.offsets[events["recording"]] + (events["start"] + events["end"]) / 2)

    def fold(self, places: Array) -> Array:
        return self.folds[self._pieces(places)]

    def is_checked(self, places: Array) -> Array:
        return self.checked[self._pieces(places)]

    def fold_of(self, events: Array) -> Array:
        return self.fold(self.places(events))

    def tested_part(self, events: Array) -> Array:
        """Return the events, or marks, that lie in held-out time."""
        pieces = self._pieces(self.places(events))
        return np.asarray(events[self.checked[pieces] & (self.folds[pieces] != NEVER)])

    def within(self, fold: int, marks: Array) -> "Timeline | None":
        """Split one fold's training time into folds of its own. None if it has too few marks."""
        pieces = self._pieces(self.places(marks))
        pieces = pieces[self.checked[pieces] & (self.folds[pieces] != fold)]
        units = self.units if len(set(self.units[pieces])) > 1 else np.arange(len(self.edges))
        if len(marked := np.unique(units[pieces])) < 2:
            return None
        nearest = marked.searchsorted(units).clip(max=len(marked) - 1)
        folds = nearest * min(INNER_FOLDS, len(marked)) // len(marked)
        return replace(self, folds=np.where(self.folds == fold, NEVER, folds))

    def cluster(self, places: Array) -> Array:
        return self.clusters[self._pieces(places)]

    def trains(self, fold: int, places: Array) -> Array:
        """Whether each place is clear of all that the fold holds out."""
        owners = self._owners(places)
        first, last = self.offsets[owners], (self.offsets + self.seconds)[owners]
        low, high = (self._pieces((places + x).clip(first, last)) for x in (-self.gap, self.gap))
        held = np.append(0, (self.folds == fold).cumsum())
        return np.asarray(held[high + 1] == held[low])

    def _pieces(self, places: Array) -> Array:
        return np.asarray(self.edges.searchsorted(places, "right") - 1)

    def _owners(self, places: Array) -> Array:
        return np.asarray(self.offsets.searchsorted(places, "right") - 1)

    def _recordings(self, pieces: Array) -> list[int]:
        return [int(x) for x in np.unique(self._owners(self.edges[pieces & self.checked]))]


def make_timeline(
    seconds: Array,
    marks: Array,
    owners: Array,
    groups: Array | None,
    test: Array | None,
    noun: str,
    gap: float,
    checked: Array | None = None,
    breaks: Array | None = None,
    copies: Array | None = None,
) -> Timeline:
    """Whole recordings or groups are held out or, if all marks are in one, stretches of time.

    `owners`, `groups` and `test` are the recording, group and side of each row of the labels.
    `checked` has the stretches in which all events are marked, if that isn't everywhere, and
    `breaks` those that hold no data. Recordings that overlap share a number in `copies`.
    """
    offsets = np.cumsum(seconds + 1) - (seconds + 1)
    copies = np.arange(len(seconds)) if copies is None else copies
    units = np.full(copies.max() + 1, -1)
    units[copies[owners]] = units_of(copies[owners], groups)
    units[units < 0] = units.max() + 1 + np.arange(np.count_nonzero(units < 0))
    units = np.unique(units[copies], return_inverse=True)[1]
    taught = np.isin(np.arange(units.max() + 1), units[marks["recording"]])
    # In a short recording, the usual gaps would leave a fold nothing to learn from.
    gap = min(gap, float(seconds[taught[units]].sum()) / (4 * FOLDS))
    bounds, empty = np.array([[0.0], [np.inf]]), np.zeros((2, 0))
    if checked is not None:
        marks, bounds = _within_checked(marks, checked, offsets, seconds)
    if breaks is not None:
        empty = _bounds(breaks, offsets, seconds)
    marked = np.isin(np.arange(units.max() + 1), units[marks["recording"]])
    centres = np.unique(offsets[marks["recording"]] + (marks["start"] + marks["end"]) / 2)
    cuts = (centres[1:] + centres[:-1]) / 2
    edges = np.unique(np.concatenate([offsets, cuts, bounds[np.isfinite(bounds)], *empty]))
    own = units[offsets.searchsorted(edges, "right") - 1]
    nearest = cuts.searchsorted(edges, "right")

    if test is not None and _is_usable(units[owners], test, taught, marked, noun):
        folds = np.where(np.isin(own, units[owners][test]), 0, NEVER)
        method = "the table's train and test split"
    elif marked.sum() > 1:
        folds = deal(np.arange(len(marked)), marked * 1, min(FOLDS, len(marked)))[own]
        method = f"{folds.max() + 1}-fold cross-validation by {noun}"
    elif groups is not None:
        raise InputError(f"Holding out by {noun} needs marks in two of them. Drop --group.")
    elif len(np.unique(marks["recording"])) > 1:
        raise InputError(
            "The marked recordings are copies or parts of one, so none can be held out. "
            "Give the marks in only one of them, or mark a recording that differs."
        )
    elif len(centres) > 1:
        folds = nearest * min(FOLDS, len(centres)) // len(centres)
        method = f"{folds.max() + 1}-fold cross-validation by time, with gaps of {duration(gap)}"
    else:
        raise InputError("One mark can't be both learned and tested. Mark at least a few.")
    enough = marked[np.unique(own[folds != NEVER])].sum() >= MIN_CLUSTERS
    clusters, known = own if enough else nearest, _in(bounds, edges) & ~_in(empty, edges)
    return Timeline(offsets, seconds, edges, folds, clusters, own, gap, method, known)


def _bounds(stretches: Array, offsets: Array, seconds: Array) -> Array:
    """Return (2, stretches): the places where they start and end."""
    owners = stretches["recording"]
    ends = np.array([stretches["start"], stretches["end"]]).clip(0, seconds[owners])
    return np.asarray(offsets[owners] + ends)


def _within_checked(
    marks: Array, checked: Array, offsets: Array, seconds: Array
) -> tuple[Array, Array]:
    """Return the marks that can be tested, and the places where checked time starts and ends."""
    bounds, spans = (_bounds(x, offsets, seconds) for x in (checked, marks))
    if (inside := _in(bounds, spans.mean(0))).any():
        if outside := np.count_nonzero(~inside):
            warn(f"{outside:,} marks lie outside the checked time. They teach, and aren't tested.")
        return marks[inside], bounds
    warn(
        "No mark lies in the checked time, so the marks are tested on their own. The score is too "
        "high if they are clearer than other events."
    )
    return marks, np.hstack([bounds, spans])


def _in(bounds: Array, places: Array) -> Array:
    """Whether each place lies in any of the stretches, whose starts and ends are `bounds`."""
    begun, ended = (np.sort(x).searchsorted(places, "right") for x in bounds)
    return np.asarray(begun > ended)


def _is_usable(units: Array, test: Array, taught: Array, marked: Array, noun: str) -> bool:
    """`taught` says which units have any marks, and `marked` which have some that can be tested."""
    if np.intersect1d(units[test], units[~test]).size:
        warn(f"The split column puts a {noun} on both sides, so the probe cross-validates.")
    elif not (marked[units[test]].any() and taught[units[~test]].any()):
        warn("The split column has marks on only one side, so the probe cross-validates.")
    else:
        return True
    return False
