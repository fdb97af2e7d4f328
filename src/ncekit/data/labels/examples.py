"""From labels to the examples that a classifier learns from, and to their features."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncekit.data.copies import Copies
from ncekit.data.frames import (
    Block,
    frame_ranges,
    pool_first,
    pool_moments,
    recording_runs,
    row_width,
    spans_within,
    stack,
)
from ncekit.data.labels.reading import Labels, TimeSpans
from ncekit.data.labels.table import LabelTable
from ncekit.data.modality import Modality
from ncekit.data.recordings import Ints, NothingReadError, Numbers
from ncekit.data.sequence_modality import SequenceModality
from ncekit.data.spelling import short_list
from ncekit.data.units import Unit
from ncekit.errors import InputError, warn

MAX_NUMBERS = 1 << 26
"""In the features of all a probe's examples."""
MIN_ITEM_WIDTH = 768
"""Whatever the first encoder's width, an item must have room for its classic features."""
Array = NDArray[Any]


@dataclass(frozen=True)
class Examples:
    """Each array has one entry for each item, window or frame."""

    values: Array
    label: Array
    """The row of the labels table that it came from."""
    recording: Array
    """What stays on one side of a split. Copies share a number."""
    start: Array
    end: Array
    group: Array | None
    test: Array | None
    source: Array
    """The recording that its features come from."""
    sampled: Array | None = None
    """Whether it was drawn at random, if a model chose some of the others."""
    offset: Array | None = None
    """When its source begins, in seconds from the earliest of its copies."""

    def take(self, rows: Array) -> "Examples":
        columns: list[Any] = [x if x is None else x[rows] for x in vars(self).values()]
        return Examples(*columns)

    def with_copies(self, copies: Copies, items: Array) -> "Examples":
        """Count copies as one recording. `items` has each example's number among `copies`."""
        copies = copies.without_crowds(items, self.values)
        return replace(self, recording=copies.original[items], offset=copies.offset[items])


def make_examples(labels: Labels, modality: Modality, unit: Unit, width: int) -> Examples:
    """Make an example of each labelled item, or of each unit of a labelled stretch.

    They are thinned until their features fit in memory, at `width` numbers a frame.
    """
    if not isinstance(modality, SequenceModality):
        return _of_items(labels, modality, width)
    assert labels.stretches
    label, spans = _cut(labels, labels.stretches, modality, unit, row_width(width, unit, modality))
    owners = labels.stretches.recording[label]
    if (count := len(labels.recordings)) not in labels.copies:
        labels.copies[count] = modality.copies(labels.recordings)
    (copies := labels.copies[count]).report(labels.recordings)
    return _examples(labels, label, owners, spans).with_copies(copies, owners)


def gather(blocks: Iterable[Block], examples: Examples, unit: Unit, modality: Modality) -> Any:
    """Pool the recordings' frames into the examples' features, (examples, width)."""
    if not isinstance(modality, SequenceModality):
        return stack([block.values for block in blocks])
    ranges = frame_ranges(np.stack([examples.start, examples.end], 1), modality.frame_seconds)
    order = examples.source.argsort(kind="stable")
    owners = examples.source[order]
    features = np.zeros(0, np.float32)
    for number, same in groupby(blocks, lambda block: block.recording):
        rows = order[owners.searchsorted(number) : owners.searchsorted(number, side="right")]
        for which, values in (pool_first if unit.per == "frame" else pool_moments)(
            same, ranges[rows]
        ):
            if not len(features):
                features = np.zeros((len(order), values.shape[1]), np.float32)
            features[rows[which]] = values
    if not len(features):
        raise InputError("None of the labelled files could be read. See the causes above.")
    return features


def unit_to_predict(labels: Labels, examples: Examples, unit: Unit, modality: Modality) -> Unit:
    """Return what a classifier of these examples labels by default.

    New recordings have no stretches marked, so they get windows of a stretch's length.
    """
    if not isinstance(modality, SequenceModality):
        return unit
    if unit.per == "window":
        return replace(unit, hop=None) if unit.hop == unit.window else unit
    if unit.per == "item" and ((labels.start > 0) | np.isfinite(labels.end)).mean() > 0.5:
        usual = float(np.median(examples.end - examples.start))
        return Unit("window", max(float(f"{usual:.2g}"), modality.frame_seconds))
    return unit


def _of_items(labels: Labels, modality: Modality, width: int) -> Examples:
    """Make an example of each image or line that can be read. Copies stay on one side."""
    name, recordings, skips = labels.table.name, labels.recordings, labels.dataset.skips
    rows = np.arange(len(labels.values))
    if len(recordings) > (most := max(1, MAX_NUMBERS // max(width, MIN_ITEM_WIDTH))):
        warn(f"{name}: the probe takes {most:,} of its {modality.NOUN}, at random.")
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:most])
    owners = np.minimum(np.arange(len(labels.values)), len(recordings) - 1)
    rows = rows[[recordings[number].name not in skips.causes for number in owners[rows]]]
    if len(rows) not in labels.copies:
        items = [(recordings[owners[row]], int(row - owners[row])) for row in rows]
        if not (sketches := modality.sketches(items, skips)):
            raise NothingReadError
        rows = rows[list(sketches)]
        labels.copies[len(rows)] = modality.find_copies(list(sketches.values()))
    examples = _examples(labels, rows, owners[rows], np.tile([0.0, 1.0], (len(rows), 1)))
    examples = examples.with_copies(labels.copies[len(rows)], np.arange(len(rows)))
    if not examples.recording.any():
        raise InputError(f"{name}: every {modality.ITEM} is the same. Label some that differ.")
    return examples


def _cut(
    labels: Labels, stretches: TimeSpans, modality: SequenceModality, unit: Unit, width: int
) -> tuple[Ints, Numbers]:
    """Cut each labelled stretch into units. Return their labels' rows, and (units, 2) of times."""
    (owners, starts, ends), frame = stretches, modality.frame_seconds
    rows = np.flatnonzero(owners >= 0)
    runs = {
        number: recording_runs(modality, labels.recordings[number]) for number in set(owners[rows])
    }
    parts = [spans_within(unit, starts[x], ends[x], runs[owners[x]], frame) for x in rows]
    label, spans = rows.repeat([len(part) for part in parts]), np.concatenate(parts)
    if not len(label):
        raise InputError("No labelled stretch is long enough to hold a frame. Use --per item.")
    if unusable := [row for row, part in zip(rows, parts, strict=True) if not len(part)]:
        warn(
            f"{labels.table.name}: left out {len(unusable):,} of {len(rows):,} labels, which are "
            f"shorter than a {unit.per} or lie in a gap: {_rows(labels, unusable)}."
        )
    if len(label) > (most := MAX_NUMBERS // width):
        warn(f"The probe uses {most:,} of the {len(label):,} labelled {unit.per}s, at random.")
        kept = np.sort(np.random.default_rng(0).permutation(len(label))[:most])
        label, spans = label[kept], spans[kept]
    return label, spans


def _examples(labels: LabelTable, rows: Ints, owners: Ints, spans: Numbers) -> Examples:
    group, test, sampled = (
        x if x is None else x[rows] for x in (labels.group, labels.test, labels.sampled)
    )
    start, end = spans.T
    return Examples(labels.values[rows], rows, owners, start, end, group, test, owners, sampled)


def _rows(labels: LabelTable, rows: Iterable[Any]) -> str:
    table = labels.table
    files = [""] * len(table) if table.files is None else [f" of {x}" for x in table.files]
    return short_list(f"row {table.lines[row]}{files[row]}" for row in rows)
