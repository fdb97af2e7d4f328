"""Which rows a probe trains on, and which it is tested on."""

from dataclasses import dataclass, replace

import numpy as np

from ncekit.data.labels.examples import Examples
from ncekit.errors import InputError, warn
from ncekit.evaluation.intervals import Array
from ncekit.outputs.metrics import duration

FOLDS = 5
MIN_CLUSTERS, CLUSTER_GAPS = 5, 5
MIN_SAMPLE = 10
"""The labels drawn at random that are enough to test on."""


@dataclass(frozen=True)
class Split:
    folds: list[tuple[Array, Array]]
    """Rows to train on, and rows to test on."""
    clusters: Array
    """Rows with the same number aren't independent."""
    method: str


def make_split(
    examples: Examples,
    regression: bool,
    group_name: str | None,
    gap: float,
    noun: str = "recording",
) -> Split:
    """Within a recording, training and test rows are `gap` seconds apart."""
    if (offset := examples.offset) is not None:
        examples = replace(examples, start=examples.start + offset, end=examples.end + offset)
    units = units_of(examples.recording, examples.group)
    noun = group_name or noun
    test = examples.test
    if test is not None and (test.all() or not test.any()):
        warn("The split column has only one side, so the probe cross-validates.")
    elif test is not None and group_name and np.intersect1d(units[test], units[~test]).size:
        warn(f"The split column puts a {noun} on both sides, so the probe cross-validates.")
    elif test is not None:
        training = _apart(examples, ~test, test, gap)
        if left_out := np.count_nonzero(~test) - len(training):
            warn(
                f"The probe's test doesn't train on {left_out:,} of the training examples, "
                "which are copies of test examples or lie close to them in time."
            )
        folds = [(training, np.flatnonzero(test))]
        return Split(
            folds, _clusters(examples, units, test, gap), "the table's train and test split"
        )
    return _on_random_sample(_folds(examples, units, regression, group_name, gap, noun), examples)


def _on_random_sample(split: Split, examples: Examples) -> Split:
    """Test only what was drawn at random, since a model chooses unusually hard or easy items."""
    if (sampled := examples.sampled) is None:
        return split
    if (count := len(np.unique(examples.label[sampled]))) < MIN_SAMPLE:
        warn(
            "A model chose what to label, so the score is biased. For a fair one, also label "
            f"{MIN_SAMPLE} or more items at random: in ncekit review, or as rows that have "
            "'random' in the column 'chosen'."
        )
        return replace(split, method=f"{split.method}, biased since a model chose the labels")
    folds = [(train, test[sampled[test]]) for train, test in split.folds if sampled[test].any()]
    return Split(folds, split.clusters, f"{split.method}, on the {count:,} labels drawn at random")


def _folds(
    examples: Examples,
    units: Array,
    regression: bool,
    group_name: str | None,
    gap: float,
    noun: str,
) -> Split:
    count = len(np.unique(units))
    everything = np.ones(len(units), bool)
    if shares_recordings := count == 1 and examples.group is not None:
        # As in a meeting. A group's rows are then kept apart in time from the others'.
        units = np.unique(np.asarray(examples.group), return_inverse=True)[1]
        if (count := units.max() + 1) == 1:
            raise InputError(f"Holding out by {noun} needs at least two of them. Drop --group.")
    if count == 1:
        order = examples.start.argsort(kind="stable").argsort()
        sides = [order * FOLDS // len(order) == fold for fold in range(FOLDS)]
        folds = [
            (_apart(examples, ~side, side, gap), np.flatnonzero(side))
            for side in sides
            if side.any()
        ]
        method = f"{len(folds)}-fold cross-validation by time, with gaps of {duration(gap)}"
        return Split(folds, _clusters(examples, units, everything, gap), method)

    classes = (
        np.zeros(len(units), int)
        if regression
        else np.unique(examples.values, return_inverse=True)[1]
    )
    if np.bincount(np.unique(np.stack([classes, units]), axis=1)[0]).max() < 2:
        raise InputError(
            f"Each class lies within one {noun}, so none can be held out and still be learned. "
            f"Label another {noun} for each class. For a continuous target, add --regression."
        )
    fold_of = deal(units, classes, min(FOLDS, count))
    sides = [fold_of == fold for fold in np.unique(fold_of)]
    folds = [
        (
            _apart(examples, ~x, x, gap) if shares_recordings else np.flatnonzero(~x),
            np.flatnonzero(x),
        )
        for x in sides
    ]
    return Split(
        folds,
        _clusters(examples, units, everything, gap),
        f"{len(folds)}-fold cross-validation by {noun}",
    )


def units_of(recording: Array, group: Array | None) -> Array:
    """What must stay on one side: a recording, or groups together with any that share one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    recordings = np.unique(recording, return_inverse=True)[1]
    if group is None:
        return recordings
    groups = np.unique(group, return_inverse=True)[1] + recordings.max() + 1
    links = coo_array((np.ones(len(groups)), (recordings, groups)), (groups.max() + 1,) * 2)
    return np.unique(
        connected_components(links, directed=False)[1][recordings], return_inverse=True
    )[1]


def deal(units: Array, classes: Array, folds: int) -> Array:
    """Deal the units out in turn, in order of their rarest class, so that each class is spread."""
    rarity = np.bincount(classes).argsort(kind="stable").argsort()[classes]
    rarest = np.full(units.max() + 1, rarity.max())
    np.minimum.at(rarest, units, rarity)
    shuffled = np.random.default_rng(0).permutation(len(rarest))
    return np.asarray(np.lexsort((shuffled, rarest)).argsort()[units] % folds)


def _apart(examples: Examples, training: Array, test: Array, gap: float) -> Array:
    """The training rows, less those within the gap of a test row of the same recording."""
    # Lay the recordings end to end on one line, far enough apart.
    shift = examples.recording * (examples.end.max() + 2 * gap)
    start, end = examples.start + shift, examples.end + shift
    order = start[test].argsort()
    starts, reach = start[test][order], np.maximum.accumulate(end[test][order])
    before = starts.searchsorted(end + gap) - 1
    near = (before >= 0) & (reach[before] > start - gap)
    if not (training & ~near).any():
        raise InputError(
            f"Every training label is within {duration(gap)} of a test label in the same "
            "recording, or is a copy of one. Label more that differ, or stretches further apart."
        )
    return np.flatnonzero(training & ~near)


def _clusters(examples: Examples, units: Array, tested: Array, gap: float) -> Array:
    """The units, or with few recordings their stretches of time."""
    if examples.group is not None or len(np.unique(units[tested])) >= MIN_CLUSTERS:
        return units
    stretch = (examples.start // (CLUSTER_GAPS * gap)).astype(int)
    return np.asarray(units * (stretch.max() + 1) + stretch)
