"""From a source, some data and the labels so far to the items that are to be labelled."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ncekit.data.frames import fill_unit, unit_to_label
from ncekit.data.labels.columns import only_target
from ncekit.data.labels.entries import Entry, origins_of
from ncekit.data.labels.file import MAX_CELL, Naming
from ncekit.data.labels.table import BACKGROUND, LabelRequest
from ncekit.data.options import TableOptions, for_listed, options_of
from ncekit.data.recordings import Recording, file_key, paths_in
from ncekit.data.sequence_modality import in_time
from ncekit.data.units import PerItem, Unit
from ncekit.encoders.base import Encoder, Part
from ncekit.errors import warn
from ncekit.labelling.active.items import Items
from ncekit.labelling.learner import Learner
from ncekit.labelling.opening import OpenData
from ncekit.labelling.task import pick
from ncekit.outputs.files import same_files
from ncekit.outputs.metrics import duration
from ncekit.outputs.tables import Columns
from ncekit.settings import check


def request_for(labels: Any, target: str | None, data: Any, options: TableOptions) -> LabelRequest:
    """Say how to read the labels. A header's row and a sheet are the data's, unless it is them."""
    is_path = isinstance(labels, str | os.PathLike)
    is_data = is_path and same_files([Path(labels)], map(Path, paths_in(data) or ()))
    options = options_of(options if is_data else for_listed(options), TableOptions)
    request = LabelRequest(target or "label", options=options)
    if target or labels is None or (is_path and not os.path.exists(labels)):  # noqa: PTH110
        return request
    if guess := only_target(labels, request):
        warn(f"Took the column {guess} for the labels. For another, or a new one, add --target.")
    return replace(request, target=guess or request.target)


def naming_for(opened: OpenData, given: Any, request: LabelRequest) -> Naming:
    """`given` is the data as the user named it."""
    modality = opened.modality
    folders = [Path(x) for x in paths_in(given) or () if os.path.isdir(x)]  # noqa: PTH112
    return Naming(modality.KEY, modality.PART, request, origins_of(opened.recordings), folders)


@dataclass(frozen=True)
class Workspace:
    opened: OpenData
    encoder: Encoder
    """With all its layers."""
    part: Part
    """The layer that the items' features come from."""
    unit: Unit
    items: Items
    offered: Any
    """Whether each item may be shown. Others are only learned from, as labels outside the data."""

    @classmethod
    def of(
        cls, opened: OpenData, entries: Sequence[Entry], per: PerItem | None, window: float | None
    ) -> "Workspace":
        check("per", per, PerItem | None)
        skips, entries = opened.skips, [x for x in entries if x.label]
        encoder, unit = _encoder_and_unit(opened, entries, per, window)
        offered = len(recordings := _held(opened))
        recordings += _outside(opened, recordings, entries)
        part = _choose_layer(encoder, recordings, unit, entries, opened)
        items = Items.embed(encoder, part, recordings, unit, entries, skips)
        if len(items) < items.total:
            warn(f"Of the {items.total:,} items, a random {len(items):,} are used.")
        if unused := [x.spot for x in entries if not items.covered(x.spot)]:
            warn(
                f"{len(unused):,} labels, such as one for {unused[0].name[:200]}, lie in no item "
                "that could be read, and aren't learned from. Check their times and recordings."
            )
        fits = np.array([len(spot.name) <= MAX_CELL for spot in items.spots])
        if not fits.all():
            warn(f"Left out {(~fits).sum():,} lines of over {MAX_CELL:,} characters. Split them.")
        return cls(opened, encoder, part, unit, items, fits & (items.owners < offered))

    @property
    def is_timed(self) -> bool:
        return self.encoder.modality.IS_TIMED

    def columns(self, items: Sequence[int]) -> Columns:
        """Name these items as a labels table does."""
        spots, modality = [self.items.spots[item] for item in items], self.encoder.modality
        columns: Columns = {modality.KEY: np.array([spot.name for spot in spots])}
        if any(spot.part for spot in spots):
            columns[modality.PART] = np.array([spot.part for spot in spots])
        if self.unit.per == "window":
            columns["start"], columns["end"] = np.array([spot[2:] for spot in spots]).T
        return columns


def _encoder_and_unit(
    opened: OpenData, entries: Sequence[Entry], per: PerItem | None, window: float | None
) -> tuple[Encoder, Unit]:
    """Choose what gets a label, and give classic features frames that are short enough for it."""
    encoder, events = opened.encoder, [x for x in entries if x.label != BACKGROUND] or entries
    if is_given := per is not None or window is not None:
        unit = Unit(per or "window", window)
    else:
        lengths = np.array([x.spot.end - x.spot.start for x in events])
        unit = unit_to_label(opened.recordings, lengths, encoder.modality)
    if unit.window:
        encoder = encoder.resolving(unit.window, None)
    if unit.window and not is_given:
        seconds = max(unit.window, in_time(encoder.modality, "A window").frame_seconds)
        unit = Unit("window", seconds)
        warn(
            f"Each window of {duration(seconds)} gets a label. For another length, add --window, "
            "and for whole recordings, --per item."
        )
    return encoder, fill_unit(unit, encoder.modality)


def _held(opened: OpenData) -> list[Recording]:
    """Return each of the data's recordings once."""
    found = dict[object, Recording]()
    for recording in opened.recordings:
        with opened.skips.tolerating(recording.name, alone=len(opened.recordings) == 1):
            key = (file_key(recording.name), recording.part)
            found.setdefault(key, opened.modality.held(recording))
    return list(found.values())


def _outside(
    opened: OpenData, recordings: Sequence[Recording], entries: Sequence[Entry]
) -> list[Recording]:
    """Find what the labels are about, where the data lacks it."""
    modality, names = opened.modality, dict.fromkeys(x.spot.name for x in entries)
    for recording in recordings if names else ():
        for name in modality.names(recording):
            names.pop(name, None)
    return modality.named(list(names), opened.skips, opened.options) if names else []


def _choose_layer(
    encoder: Encoder,
    recordings: Sequence[Recording],
    unit: Unit,
    entries: Sequence[Entry],
    opened: OpenData,
) -> Part:
    parts, modality, names = encoder.parts(), encoder.modality, {x.spot.name for x in entries}
    if len(parts) == 1 or not names:
        return parts[0]
    labelled = [x for x in recordings if not names.isdisjoint(modality.names(x))]
    items = Items.embed(encoder, None, labelled, unit, entries, opened.skips)
    examples = items.examples(items.claims(entries))
    if len(set(examples.values)) < 2:
        return parts[0]
    learner = Learner(replace(examples, sampled=None), modality)
    variants = learner.variants(encoder, items.rows[examples.source])
    return (pick(learner, variants) or variants[0]).part
