"""What the job found, for its report: counts by class, doubtful labels and unfamiliar items."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from ncekit.data.modality import Modality
from ncekit.data.recordings import Recording
from ncekit.data.tables import Table
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Estimate
from ncekit.evaluation.scores import ProbeScores
from ncekit.labelling.label import predictions
from ncekit.labelling.label.inputs import Inputs
from ncekit.labelling.label.sources import Lineup
from ncekit.labelling.selection import Selection
from ncekit.outputs.report.previews import Place, Preview

SHOWN, MIN_LABELS = 12, 3
MIN_LEAD = 0.1
"""In probability: by how much another class must lead a label, for that to be in doubt."""


@dataclass(frozen=True)
class Item:
    """An item that the user should look at."""

    name: str
    where: str
    """Its times or its row, where the name isn't enough to find it."""
    label: str
    """The likeliest class."""
    probability: float
    given: str = ""
    """The user's label, if it has one."""
    line: str = ""
    """Where that label is written."""
    preview: Preview = field(default_factory=Preview)

    @property
    def short_name(self) -> str:
        """Its file and that file's folder, which are enough to find it."""
        parts = PurePath(self.name).parts
        return self.name if len(parts) <= 3 else str(PurePath("…", *parts[-2:]))


@dataclass(frozen=True)
class ClassCount:
    name: str
    labels: int
    predicted: int
    unfamiliar: int


@dataclass(frozen=True)
class Findings:
    target: str
    noun: str
    """What a row of the predictions is about, such as a recording or a window."""
    rows: int
    labels: int
    """How many the user gave."""
    scores: ProbeScores | None
    """None if nothing could be held out. Its confusions are those of the kept source."""
    kept: str
    """What to call the kept source."""
    usage: str
    """Which layer it uses, and what became of the unlabelled data."""
    classes: list[ClassCount]
    unfamiliar: int | None
    """None if the classifier can't tell."""
    unfamiliar_items: list[Item]
    suspects: list[Item] | None
    """Labels that the other labels contradict, the likeliest mistake first. None if unchecked."""
    notes: list[str]
    lacks_pretrained: bool
    """Whether a pretrained model suits the data, and wasn't tried."""
    keeps_pretrained: bool
    facts: dict[str, str]
    skipped: dict[str, str]

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        found: Selection,
        table: pa.Table,
        lineup: Lineup,
        skipped: dict[str, str],
    ) -> "Findings":
        head, encoder, labels = found.predictor.head, found.predictor.encoder, found.labels
        flagged = table.filter(table["unfamiliar"]) if "unfamiliar" in table.column_names else None
        given = Counter(labels.values.tolist())
        counts = [given, _count(table), Counter() if flagged is None else _count(flagged)]
        classes = (head.classes or [])[head.threshold is not None :]
        noun = inputs.modality.ITEM if head.unit.per == "item" else head.unit.per
        scores = found.scores
        if scores and scores.choice:
            scores = replace(scores, confusion=scores.choice.confusion)
        return cls(
            target=head.target,
            noun="event" if head.threshold is not None else noun,
            rows=len(table),
            labels=len(labels.values),
            scores=scores,
            kept=scores.names[scores.choice.kept] if scores and scores.choice else encoder.title,
            usage=found.usage.describe(),
            classes=[ClassCount(str(name), *(x[name] for x in counts)) for name in classes],
            unfamiliar=None if flagged is None else len(flagged),
            unfamiliar_items=[] if flagged is None else _unfamiliar(inputs, flagged),
            suspects=_suspects(found),
            notes=[*lineup.notes, *([scores.scope] if scores and scores.scope else [])],
            lacks_pretrained=lineup.lacks_pretrained,
            keeps_pretrained=encoder.is_pretrained,
            facts=encoder.metrics.about,
            skipped=skipped,
        )

    @property
    def score(self) -> Estimate | None:
        """The held-out score of the whole procedure."""
        return self.scores.choice.score if self.scores and self.scores.choice else None

    @property
    def is_validated(self) -> bool:
        """Whether the labels were enough for the choice and the score to mean much."""
        is_few = bool(self.classes) and np.median([x.labels for x in self.classes]) < MIN_LABELS
        return (
            bool(self.scores and self.scores.choice and self.scores.choice.validated) and not is_few
        )


def _count(table: pa.Table) -> Counter[Any]:
    return Counter({x["values"]: x["counts"] for x in table["label"].value_counts().to_pylist()})


def _unfamiliar(inputs: Inputs, flagged: pa.Table) -> list[Item]:
    known = {(x.name, x.part or ""): x for x in inputs.dataset.recordings}
    items, places = [], []
    for row in predictions.spread(flagged, SHOWN):
        key = row["path"], row.get("recording", "")
        recording = known.get(key) or Recording(key[0], None, 1, 0, key[1])
        start = row.get("start", row.get("time", 0.0))
        place = Place(start, row.get("end", np.inf), row.get("row", 0))
        where = f"row {place.row}" if "row" in row else _times(place, recording)
        items.append(Item(recording.title, where, str(row["label"]), row["probability"]))
        places.append((recording, place))
    return _with_previews(inputs.modality, items, places)


def _suspects(found: Selection) -> list[Item] | None:
    """Rank the labels by how much likelier another class is, to a fit that didn't see them."""
    evidence, classes = found.evidence, found.predictor.classes
    if evidence is None or classes is None or np.isnan(evidence.held_out).all():
        return None
    tested = np.flatnonzero(~np.isnan(evidence.held_out[:, 0]))
    examples, table = evidence.examples.take(tested), found.labels.table
    rows, firsts, owners, sizes = np.unique(examples.label, True, True, True)
    np.add.at(means := np.zeros((len(rows), len(classes))), owners, evidence.held_out[tested])
    means /= sizes[:, None]
    leads = (
        means.max(1) - means[np.arange(len(rows)), classes.searchsorted(examples.values[firsts])]
    )
    items, places = [], []
    for number in np.argsort(-leads, kind="stable")[
        : min(SHOWN, np.count_nonzero(leads > MIN_LEAD))
    ]:
        row, first, own = rows[number], firsts[number], owners == number
        recording = evidence.recordings[examples.source[first]]
        place = Place(examples.start[own].min(), examples.end[own].max(), row)
        where = _times(place, recording) if found.labels.stretches else ""
        line = _line(table, row)
        said, given = str(classes[means[number].argmax()]), str(examples.values[first])
        items.append(Item(recording.title, where, said, means[number].max(), given, line))
        places.append((recording, place))
    return _with_previews(found.predictor.encoder.modality, items, places)


def _line(table: Table, row: int) -> str:
    """Say where a label is written, unless it is a folder's name or lies in one of its logs."""
    if table.files is not None:
        return f"row {table.lines[row]} of {table.files[row]}"
    return "" if os.path.isdir(table.name) else f"row {table.lines[row]}"  # noqa: PTH112


def _times(place: Place, recording: Recording) -> str:
    if place.start <= 0 and place.end >= 0.999 * recording.seconds:
        return ""
    until = f" to {place.end:,.2f}" if np.isfinite(place.end) else ""
    return f"{place.start:,.2f}{until} s"


def _with_previews(
    modality: Modality, items: list[Item], places: Sequence[tuple[Recording, Place]]
) -> list[Item]:
    """Read each recording once. An item that can't be shown is still named."""
    numbers = defaultdict(list)
    for number, (recording, _) in enumerate(places):
        if recording.source is not None:
            numbers[id(recording)].append(number)
    for own in numbers.values():
        with suppress(InputError, ValueError):
            previews = modality.previews(places[own[0]][0], [places[n][1] for n in own])
            for number, preview in zip(own, previews, strict=True):
                items[number] = replace(items[number], preview=preview)
    return items
