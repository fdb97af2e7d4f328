"""Scoring logs with a monitor: the file of scores, the alarms, and their page."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ncekit.data.kinds import without_files
from ncekit.data.options import TableOptions
from ncekit.data.recordings import Floats, Ints, Skips
from ncekit.data.series import logs as grid
from ncekit.data.series.indexing import Indexed
from ncekit.data.series.modality import Series
from ncekit.data.tables import Table
from ncekit.encoders.passes.destinations import TableOutput
from ncekit.encoders.passes.passes import Parts, ResumablePass, Written
from ncekit.encoders.passes.spool import ItemInfo
from ncekit.errors import warn
from ncekit.monitoring import pictures
from ncekit.monitoring.alarms import (
    BROKEN,
    Alarm,
    Origin,
    Promise,
    Verdicts,
    Watcher,
    completed,
    in_words,
)
from ncekit.monitoring.calibration import chunks
from ncekit.monitoring.judging import EventScores, Faults, Scored, judge
from ncekit.monitoring.monitor import Monitor
from ncekit.monitoring.pictures import Gallery, Highlight, Track
from ncekit.monitoring.rivals import TITLES
from ncekit.monitoring.surprises import Surprising
from ncekit.outputs.files import check_not_inputs
from ncekit.outputs.tables import Columns

PerScore = Literal["frame", "row"]


@dataclass(frozen=True)
class SurpriseScores(Written):
    """What `write_surprise` wrote and found."""

    stretches: list[Surprising]
    """The ten that stand out most, whether or not they raise an alarm."""
    page: str
    threshold: float
    """The surprise above which there is an alarm."""
    alarms: list[Any]
    """Each `Alarm` in order. Without a monitor, those of the `stretches` above the threshold."""
    false_alarms_per_day: float | None = None
    """What the threshold stands for."""
    notes: list[str] = field(default_factory=list)
    """Doubts about that promise."""
    metric: str | None = None
    value: float | None = None
    chance: float | None = None
    """With labels: the average precision by rows, and that of guessing."""
    baselines: dict[str, float] = field(default_factory=dict)
    """The same for "pca", "isolation_forest" and "nearest_subsequence"."""
    events: dict[str, EventScores] = field(default_factory=dict)
    """For those and "ncekit": the `faults`, how many were `found`, and the `false_alarms`."""


def follow(
    monitor: Monitor, found: Indexed, threshold: float
) -> tuple[Verdicts, list[Alarm], Ints]:
    """Score the rows of one recording's log, in order of time.

    Also return the given rows that aren't in the log, and lie in an outage.
    """
    recording, log, numbers = found.recording, found.recording.log, _row_numbers(found)
    watcher = Watcher(monitor, threshold, Origin(recording.name, recording.part, recording.origin))
    verdicts, begun = watcher.push(log.times, log.as_read(), numbers[found.kept])
    alarms = completed(begun, verdicts, log.times + 1 / recording.rate)
    if not len(found.empty[0]):
        return verdicts, alarms, found.empty[0]
    rows, times = np.append(found.kept, found.empty[0]), np.append(log.times, found.empty[1])
    rows, times = rows[order := times.argsort(kind="stable")], times[order]
    is_dead, outages = watcher.push_outages(times, order >= len(log.times), numbers[rows])
    ends = times[np.diff(is_dead, append=False) & is_dead] + 1 / recording.rate
    alarms += [replace(x, end=round(float(end), 9)) for x, end in zip(outages, ends, strict=True)]
    return verdicts, sorted(alarms, key=lambda alarm: alarm.start), rows[is_dead]


def by_frame(series: Series, found: Indexed, surprise: Floats) -> tuple[Ints, Ints]:
    """List a recording's frames, and the most surprising row of each, or else the one before."""
    log = found.recording.log
    runs = grid.runs(log, series.rate, series.hop)
    frames = np.concatenate([np.arange(*run) for run in runs])
    rows, peaks = np.zeros(len(frames), np.int64), np.full(len(frames), -np.inf)
    for piece in chunks(slice(0, len(surprise)), 1):
        places = np.round(log.times[piece] * series.rate) // series.hop
        owners, own = frames.searchsorted(places, "right") - 1, surprise[piece]
        np.maximum.at(peaks, owners, own)
        best = np.flatnonzero(own == peaks[owners])
        rows[owners[best]] = piece.start + best
    return frames, np.maximum.accumulate(rows)


def surprise(monitor: Monitor, data: Any, options: TableOptions) -> Floats:
    """Return the surprise of each frame of each recording in turn."""
    series, parts = monitor.network.series, []
    for found in series.index_rows(data, Skips(strict=True), options):
        scores = follow(monitor, found, math.inf)[0].surprise
        parts.append(scores[by_frame(series, found, scores)[1]])
    return np.concatenate(parts)


@dataclass
class Scoring:
    """One pass over some logs, which gathers what the result and the page need."""

    monitor: Monitor
    window: int
    """The model's, in frames."""
    promise: Promise
    per: PerScore
    options: TableOptions
    labels: Any

    def __post_init__(self) -> None:
        self._series, labels = self.monitor.network.series, self.labels
        self._faults = None if labels is None else Faults(labels, self.monitor, self.options)
        self._alarms, self._scored = list[Alarm](), list[Scored]()
        self._stretches, self._drawn, self._peaks = (list[Highlight]() for _ in range(3))
        self._rows = self._raised = 0

    def write(self, data: Any, output: TableOutput, strict: bool) -> SurpriseScores:
        """Write the scores to `output`, and a page beside it, with .html added."""
        series, promise, skips = self._series, self.promise, Skips(strict)
        data = list(data) if isinstance(data, Iterator) else data
        tables = [Path(self.labels)] if isinstance(self.labels, str | Path) else []
        data = without_files(data, tables, lambda _: Series)
        page = pictures.page_for(output, files := series.files(data))
        check_not_inputs([output.path, page.path], tables)

        def work(batch: Any) -> tuple[list[ItemInfo], Parts]:
            logs = series.index_rows(batch, skips, self.options)
            return ItemInfo.of([x.recording for x in logs]), enumerate(map(self._score, logs))

        written = ResumablePass(data, files, None).write(work, output, skips)
        days = self.monitor.days_of(self._rows)
        if excess := promise.excess(self._rows, self._raised, len(self._alarms), days):
            warn(excess)
        measured = {}
        if self._faults:
            self._faults.finish()
            measured = judge(self.monitor, self._scored)
        result = SurpriseScores(
            **vars(written),
            stretches=[x.located(series.frame_seconds) for x in self._stretches],
            page=str(page.path),
            threshold=promise.threshold,
            alarms=self._alarms,
            false_alarms_per_day=promise.per_day,
            notes=[*filter(None, [excess, promise.doubt])],
            **measured,
        )
        drawn, ranges = self._drawn or self._stretches or self._peaks, self.monitor.channels.ranges
        gallery = Gallery(series, self.window, drawn, promise.threshold, ranges)
        gallery.write(
            page,
            "alarms.html",
            result=result,
            listed=worst(self._alarms),
            titles=TITLES,
            how_often=in_words(promise.per_day),
        )
        return result

    def _score(self, found: Indexed) -> Columns:
        series, recording, frame = self._series, found.recording, self._series.frame_seconds
        is_fault = self._faults.of(found) if self._faults else None
        verdicts, alarms, dead = follow(self.monitor, found, self.promise.threshold)
        is_raised = verdicts.channel >= 0
        if is_fault is not None:
            self._scored.append(
                Scored(recording.log.values, is_fault, verdicts.surprise, is_raised)
            )
        self._alarms += alarms
        self._rows, self._raised = self._rows + len(is_raised), self._raised + int(is_raised.sum())

        frames, rows = by_frame(series, found, verdicts.surprise)
        track = Track(recording, frames, verdicts.surprise[rows])
        self._stretches = pictures.highest(self._stretches + track.highlights(self.window))
        self._peaks = pictures.highest([*self._peaks, track.peak()])[:1]
        spans = [(x, int(x.start / frame), math.ceil((x.end or 0) / frame)) for x in worst(alarms)]
        drawn = [Highlight(x.surprise, a, max(b, a + 1), track, x.channels) for x, a, b in spans]
        self._drawn = pictures.highest(self._drawn + drawn)

        columns: Columns = {"time": ((frames + 0.5) * frame).round(9)}
        surprise, channel = verdicts.surprise[rows], verdicts.channel[rows]
        if self.per == "row":
            rows = _standing_for(found)
            times = recording.log.times[rows]
            surprise, channel = verdicts.surprise[rows], verdicts.channel[rows]
            times[found.empty[0]], surprise[dead], channel[dead] = found.empty[1], BROKEN, 0
            columns = {"row": _row_numbers(found), "time": times.round(9)}
        names = np.array([*series.roles.channels, ""])[channel]
        return columns | {"surprise": surprise, "alarm": channel >= 0, "channel": names}


def worst(alarms: list[Alarm]) -> list[Alarm]:
    """List the few alarms that are most surprising, from the first down."""
    return sorted(alarms, key=lambda alarm: -alarm.surprise)[: pictures.LISTED]


def _row_numbers(found: Indexed) -> Ints:
    return found.given if isinstance(found.content, Table) else np.arange(len(found.given))


def _standing_for(found: Indexed) -> Ints:
    """Give each row of the input its row of the log. One that was left out takes the one before."""
    order = found.kept.argsort()
    places = found.kept[order].searchsorted(np.arange(len(found.given)), "right") - 1
    return np.asarray(order[places.clip(0)])
