"""From a labels table to a probe's examples, and to their features."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from ncekit.data.frames import Block
from ncekit.data.labels import Labels
from ncekit.data.pooling import frame_ranges, moments, picks, spans_of
from ncekit.data.recordings import Floats, Recording
from ncekit.errors import InputError, warn
from ncekit.evaluation.splits import Examples
from ncekit.settings.units import Unit

MAX_NUMBERS = 1 << 26
END_TOLERANCE = 0.05


def make_examples(
    labels: Labels, recordings: Sequence[Recording], unit: Unit, frame_seconds: float, width: int
) -> Examples:
    """The units in each labelled stretch of `recordings`, thinned if they are too many to hold."""
    numbers = {recording.source: number for number, recording in enumerate(recordings)}
    owners = np.array([numbers.get(file, -1) for file in labels.files])[labels.file]
    rows = np.flatnonzero(owners >= 0)
    lengths = np.array([recording.seconds for recording in recordings])[owners]
    for row in rows[labels.start[rows] > lengths[rows] + END_TOLERANCE][:1]:
        problem = f"is past the end of its recording, at {lengths[row]:.2f} s. Give it in seconds."
        raise labels.table.error(row, "start", problem)
    ends = np.maximum(labels.start, np.minimum(labels.end, lengths))
    if late := np.count_nonzero(np.isfinite(labels.end[rows]) & (labels.end > lengths + 1)[rows]):
        warn(f"{labels.table.name}: {late:,} stretches end after their recordings, and are cut.")

    parts = [spans_of(unit, labels.start[row], ends[row], frame_seconds) for row in rows]
    label, spans = rows.repeat([len(part) for part in parts]), np.concatenate(parts)
    if not len(label):
        raise InputError("No labelled stretch is long enough to hold a frame. Use --per item.")
    if len(label) > (most := MAX_NUMBERS // width):
        warn(f"The probe uses {most:,} of the {len(label):,} labelled {unit.per}s, at random.")
        kept = np.sort(np.random.default_rng(0).permutation(len(label))[:most])
        label, spans = label[kept], spans[kept]
    group, test = (x if x is None else x[label] for x in (labels.group, labels.test))
    return Examples(
        labels.values[label], label, owners[label], spans[:, 0], spans[:, 1], group, test
    )


def gather(blocks: Iterable[Block], examples: Examples, unit: Unit, frame_seconds: float) -> Floats:
    """(examples, width), from the frames of the recordings that they lie in."""
    ranges = frame_ranges(np.stack([examples.start, examples.end], 1), frame_seconds)
    order = examples.recording.argsort(kind="stable")
    owners = examples.recording[order]
    features = np.zeros(0, np.float32)
    for number, own in groupby(blocks, lambda block: block.recording):
        rows = order[owners.searchsorted(number) : owners.searchsorted(number, side="right")]
        for which, values in (picks if unit.per == "frame" else moments)(own, ranges[rows]):
            if not len(features):
                features = np.zeros((len(order), values.shape[1]), np.float32)
            features[rows[which]] = values
    if not len(features):
        raise InputError("None of the labelled files could be read. See the causes above.")
    return features
