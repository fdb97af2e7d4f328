"""From a labels table to a probe's examples, and to their features."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from ncekit.data.frames import (
    Block,
    FrameReader,
    frame_ranges,
    pool_first,
    pool_moments,
    recording_runs,
    spans_within,
)
from ncekit.data.labels.stretches import TimeColumns
from ncekit.data.labels.table import LabelledRows, Labels
from ncekit.data.modality import Labelled
from ncekit.data.recordings import Floats, Ints, Numbers, Recording, shown
from ncekit.data.spelling import short_list
from ncekit.data.units import Unit
from ncekit.errors import InputError, warn
from ncekit.evaluation.splits import MAX_NUMBERS, Examples

# In frames.
END_TOLERANCE, LATE = 2.5, 50


def make_examples(labelled: Labelled, unit: Unit, reader: FrameReader, width: int) -> Examples:
    """Cut each labelled stretch into units, and thin them if they are too many to hold."""
    labels, recordings, frame = labelled.labels, labelled.recordings, reader.frame_seconds
    assert labelled.stretches
    owners, starts, ends = labelled.stretches
    rows = np.flatnonzero(owners >= 0)
    runs = {number: recording_runs(reader, recordings[number]) for number in set(owners[rows])}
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
    roles = labels.group, labels.test, labels.sampled
    group, test, sampled = (x if x is None else x[label] for x in roles)
    return Examples(
        labels.values[label],
        label,
        owners[label],
        spans[:, 0],
        spans[:, 1],
        group,
        test,
        owners[label],
        sampled,
    )


def locate(
    labels: Labels, recordings: Sequence[Recording], frame: float
) -> tuple[Ints, Numbers, Numbers]:
    """Find each row's recording or −1, and its start and end in seconds within that."""
    rows = np.flatnonzero((owners := owners_of(labels, recordings)) >= 0)
    lengths = np.array([recording.seconds for recording in recordings])[owners]
    starts, ends = labels.start, labels.end
    start, *_, end = 2 * (labels.time_columns.names or ["path"])
    if lost := len(owners) - len(rows):
        warn(f"{labels.table.name}: left out {lost:,} labels, whose recordings were skipped.")
    if labels.dated:
        origins = np.array([recording.origin for recording in recordings], np.float64)[owners]
        for row in rows[np.isnan(origins[rows])][:1]:
            raise labels.table.error(
                row, start, "is a date, and its recording has none. Give seconds."
            )
        starts, ends = np.maximum(starts - origins, 0), ends - origins
        for row in rows[ends[rows] < 0][:1]:
            raise labels.table.error(row, end, "is before its recording begins. Check the date.")
    for row in rows[starts[rows] > lengths[rows] + END_TOLERANCE * frame][:1]:
        problem = f"is past the end of its recording, at {lengths[row]:.2f} s. "
        raise labels.table.error(row, start, problem + "Give dates, or seconds from its start.")
    if late := np.count_nonzero((np.isfinite(ends) & (ends > lengths + LATE * frame))[rows]):
        warn(f"{labels.table.name}: {late:,} stretches end after their recordings, and are cut.")
    return owners, starts, np.maximum(starts, np.minimum(ends, lengths))


def without_foreign_times(labels: Labels, recordings: Sequence[Recording]) -> Labels:
    """Label whole clips, if columns such as `start_time` say where in a longer one each was cut."""
    columns, owners = labels.time_columns, owners_of(labels, recordings)
    rows = owners >= 0
    if columns.standard or not columns.names or len(set(owners[rows])) < rows.sum():
        return labels
    clips = [recordings[number] for number in owners[rows]]
    if labels.dated:
        foreign = [clip.origin is None for clip in clips]
    else:
        foreign = list(labels.start[rows] >= [clip.seconds for clip in clips])
    if 2 * sum(foreign) <= len(foreign):
        return labels
    warn(
        f"{labels.table.name}: {' and '.join(columns.names)} aren't times within the recordings, "
        "so each label covers its whole recording. For stretches, give start and end in seconds."
    )
    start, end = np.zeros(len(owners)), np.full(len(owners), np.inf)
    return replace(labels, time_columns=TimeColumns(), dated=False, start=start, end=end)


def _rows(labels: LabelledRows, rows: Iterable[Any]) -> str:
    table = labels.table
    files = [""] * len(table) if table.files is None else [f" of {x}" for x in table.files]
    return short_list(f"row {table.lines[row]}{files[row]}" for row in rows)


def owners_of(labels: Labels, recordings: Sequence[Recording]) -> Ints:
    """Find each row's recording, or −1 if its file couldn't be read."""
    numbers: dict[str, dict[str | None, int]] = defaultdict(dict)
    for number, recording in enumerate(recordings):
        numbers[recording.name][recording.part] = number
    files, owners = [numbers[shown(file)] for file in labels.files], []
    for row, (file, part) in enumerate(zip(labels.file, labels.part, strict=True)):
        known = files[file]
        if part not in known and (len(known) > 1 or (part and any(known))):
            some = f"{len(known):,} recording{'s' * (len(known) > 1)} ({short_list(known)})"
            wrong = f", and none is {part!r}" if part else ""
            raise labels.table.error(
                row,
                "path",
                f"holds {some}{wrong}. Name one in a recording column.",
            )
        owners.append(known.get(part, next(iter(known.values()), -1)))
    return np.array(owners)


def gather(blocks: Iterable[Block], examples: Examples, unit: Unit, frame_seconds: float) -> Floats:
    """Pool the recordings' frames into the examples' features, (examples, width)."""
    ranges = frame_ranges(np.stack([examples.start, examples.end], 1), frame_seconds)
    order = examples.source.argsort(kind="stable")
    owners = examples.source[order]
    features = np.zeros(0, np.float32)
    for number, own in groupby(blocks, lambda block: block.recording):
        rows = order[owners.searchsorted(number) : owners.searchsorted(number, side="right")]
        for which, values in (pool_first if unit.per == "frame" else pool_moments)(
            own, ranges[rows]
        ):
            if not len(features):
                features = np.zeros((len(order), values.shape[1]), np.float32)
            features[rows[which]] = values
    if not len(features):
        raise InputError("None of the labelled files could be read. See the causes above.")
    return features
