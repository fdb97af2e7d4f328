"""Counting a detector's events in an archive, in one call."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from ncekit.data.options import DateOrder, TableOptions
from ncekit.data.recordings import NothingReadError
from ncekit.data.units import By
from ncekit.encoders.passes.destinations import TableOutput
from ncekit.encoders.passes.passes import write_rows
from ncekit.encoders.passes.spool import SpooledTable
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.events.counting import notes
from ncekit.events.counting.cells import ESTIMATES, Cells, HourlyCounter, tabulate
from ncekit.events.counting.correction import Correction
from ncekit.events.counting.notes import Total
from ncekit.labelling.classifier import Classifier, load_classifier
from ncekit.labelling.peaks import EventFinder
from ncekit.outputs.files import PathLike
from ncekit.outputs.output import Output, page_beside
from ncekit.outputs.report import render_page
from ncekit.outputs.tables import Columns
from ncekit.settings import Between, check

DRAWN = 20


@dataclass(frozen=True)
class CountResult:
    """What `count` found. It has no recordings if `resume` found the output finished."""

    rows: int
    recordings: int
    hours: float
    """Searched, in all."""
    totals: list[Total]
    notes: list[str]
    """What the estimates and the times assume, and what is in doubt."""
    skipped: list[str]
    page: str | None
    """The path of the page that draws activity by hour and day, if there is an output."""
    table: Any = field(repr=False)
    """The output's rows as a `pyarrow.Table`, which has `to_pandas` and `to_pylist`."""


def count(
    detector: Classifier | PathLike,
    data: Any,
    output: PathLike | None = None,
    *,
    by: By | Sequence[By] = "recording",
    threshold: float | None = None,
    utc_offset: float | None = None,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
    device: str = "auto",
    strict: bool = False,
    resume: bool = False,
    overwrite: bool = False,
) -> CountResult:
    """Count a detector's events, and correct the counts for its misses and false alarms.

    Each row has its key, `label`, `count`, the `hours` searched, and the corrected count with its
    95% interval: `estimate`, `estimate_low` and `estimate_high`. These three are NaN where the
    count can't be corrected, and the result's `notes` say why.

    Args:
        detector: A classifier from `probe` or `label` with `background`, or its folder.
        data: Files, or folders to search recursively, or anything else that the detector takes.
        output: A .csv, .parquet or .npz file. A page goes beside it, with .html added.
        by: "recording", "folder", "day" or "hour", or several, such as ["folder", "day"]. Days and
            hours come from the files' names and metadata, and a file with neither is skipped.
        threshold: The least probability of an event. Only the detector's own can be corrected for.
        utc_offset: Move the times that state their zone to a clock this many hours ahead of UTC.
        device: Where to run a detector that is given as a folder.
        strict: Stop at a file that would be skipped.
        resume: Continue an interrupted run with the same output.
        overwrite: Replace a file that was edited, or that ncekit didn't write.

    `encoding`, `date_order`, `header_row` and `sheet` say how to read series from tables.
    """
    keys = _keys(by)
    check("utc_offset", utc_offset, Annotated[float | None, Between(-12, 14)])
    if resume and output is None:
        raise InputError("resume continues an output, and none was given. Give one.")
    classifier = _open(detector, device)
    head, encoder = classifier._head, classifier._encoder
    needs_time = "day" in keys or "hour" in keys
    counter = HourlyCounter(EventFinder.of(encoder, head, None, threshold), utc_offset, needs_time)
    is_measured_threshold = threshold in (None, head.threshold)
    tallies = [head.tallies.get(str(x)) if is_measured_threshold else None for x in counter.classes]
    corrections = [Correction.of(x) if x else None for x in tallies]
    options = TableOptions.checked(
        encoding=encoding, date_order=date_order, header_row=header_row, sheet=sheet
    )
    reading = encoder.modality, options if options.given() else encoder.options
    identity = head.fingerprint(encoder) + repr(("count", threshold, utc_offset, needs_time))

    with ExitStack() as stack:
        path = output or Path(stack.enter_context(tempfile.TemporaryDirectory()), "counts.npz")
        out = _CountOutput(Path(path), overwrite, keys, counter.classes, corrections)
        try:
            written = write_rows(
                *reading, data, out, counter.rows, identity if output else None, strict, resume
            )
        except NothingReadError:
            if counter.lacked_time:
                raise InputError(
                    "No recording that can be read has a date and time. Put each one's start in "
                    "its name, as in site_20240531_053000, or count --by recording or folder."
                ) from None
            raise
    if not written.recordings:
        return CountResult(0, 0, 0.0, [], [], [], None, pa.table({}))

    totals = _totals(out)
    result = CountResult(
        len(out.columns["count"]),
        len(out.cells.paths),
        hours := float(out.cells.hours.sum()),
        totals,
        notes.on_correction(totals, hours, bool(head.tallies), is_measured_threshold)
        + notes.on_times(out.cells, utc_offset),
        written.skipped,
        str(out.page.path) if output else None,
        pa.table(out.columns),
    )
    if output:
        out.page.write(_page(result, out.cells).encode())
    return result


class _CountOutput(TableOutput):
    """Sums a search's rows as it writes them, and keeps the cells and the sums."""

    cells: Cells
    columns: Columns
    page: Output

    def __init__(
        self,
        path: Path,
        overwrite: bool,
        by: Sequence[By],
        classes: Array,
        corrections: Sequence[Correction | None],
    ) -> None:
        super().__init__(path, overwrite)
        self.by, self.classes, self.corrections = by, classes, corrections

    @property
    def identity(self) -> str:
        return f"{super().identity} {list(self.by)}"

    def claim(self, inputs: Sequence[Path], resume: bool) -> None:
        super().claim(inputs, resume)
        self.page = Output.claim(page_beside(self.path), self.overwrite, inputs)

    def write(self, table: SpooledTable) -> None:
        self.cells = Cells.read(table)
        self.columns = tabulate(self.cells, self.by, self.classes, self.corrections)
        self._write_table(self.columns)


def _keys(by: By | Sequence[By]) -> list[By]:
    keys: list[Any] = list(by) if isinstance(by, list | tuple) and by else [by]
    for key in keys:
        check("by", key, By)
    return list(dict.fromkeys(keys))


def _open(detector: Classifier | PathLike, device: str) -> Classifier:
    if isinstance(detector, Classifier):
        return detector
    if not isinstance(detector, str | os.PathLike):
        raise InputError(
            f"detector must be a classifier or its folder, not a {type(detector).__name__}. "
            "Give the classifier of the result of probe or label."
        )
    return load_classifier(detector, device)


def _totals(out: _CountOutput) -> list[Total]:
    rows, totals = pa.table(tabulate(out.cells, [], out.classes, out.corrections)).to_pylist(), []
    for row, correction in zip(rows, out.corrections, strict=True):
        corrected = []
        if correction:
            corrected = [
                *map(row.get, ESTIMATES),
                correction.recall,
                correction.false_alarms_per_hour,
            ]
        totals.append(Total(row["label"], row["count"], *corrected))
    return totals


def _page(result: CountResult, cells: Cells) -> str:
    """Render the totals, with the activity of the commonest classes."""
    from ncekit.events.counting.activity import activity_chart  # It loads matplotlib.

    timed = ~np.isnan(cells.hour)
    hour, hours, counts = cells.hour[timed].astype(int), cells.hours[timed], cells.counts[timed]
    found = counts.sum(0)
    kinds = [x for x in (-found).argsort(kind="stable") if found[x]]
    drawings = {
        result.totals[kind].label: activity_chart(counts[:, kind], hour, hours)
        for kind in kinds[:DRAWN]
    }
    content = {"searched": notes.in_hours(result.hours), "undrawn": len(kinds[DRAWN:])}
    return render_page("counts.html", result=result, drawings=drawings, **content)
