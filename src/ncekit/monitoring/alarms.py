"""From rows to their surprise, and to alarms that give their reason."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from ncekit.data.recordings import Floats, Ints, Mask, Numbers, as_dates
from ncekit.errors import warn
from ncekit.monitoring.sensors import InactivityCounter, OutageCounter, Resampler
from ncekit.monitoring.series import MonitorRun, SeriesMonitor
from ncekit.monitoring.signs import network_chunks
from ncekit.outputs.metrics import duration
from ncekit.settings import Between, check

USUAL_LENGTHS, USUAL_SAMPLES = 5, 100_000
"""By default, a false alarm takes so many times the normal data, and at most so many samples."""
FEWEST_ALARMS = 20
"""The false alarms that the normal data must be long enough for, to bear out a promise."""
BROKEN = 30.0
"""The surprise of a sensor that is stuck or dead, which is above every threshold."""
NAMED, NAMED_SHARE, DWARFS = 3, 0.5, 1.0
CAUSES = {
    "level": "its level is unusual",
    "relation": "it disagrees with the other channels",
    "step": "it changed in an unusual way",
    "noise": "it is noisier or quieter than usual",
    "shape": "its shape is new",
    "network": "the pattern of the channels is new",
    "stuck": "it is stuck",
    "dead": "it has stopped reporting",
}
MIN_ROWS, FAR_ABOVE, LEAST_SHARE = 100, 10, 0.1


@dataclass(frozen=True)
class Alarm:
    """A stretch of rows whose surprise is above the threshold."""

    path: str
    recording: str | None
    row: int
    """Its first, counted among the data rows of its file from 0."""
    start: float
    timestamp: str | None
    """Its start in seconds from the recording's own, and as a date if the recording has them."""
    channel: str
    channels: list[str]
    """The first channel behind it as it began, and then up to three in all."""
    cause: str
    """"level", "relation", "step", "noise", "shape", "network", "stuck" or "dead"."""
    surprise: float
    """The highest in it, or from `watch` that of its first row."""
    end: float | None = None
    """None from `watch`, which tells of an alarm as it begins."""

    def place(self) -> str:
        """Name the file and, if it holds several, the recording."""
        return self.path + ("" if self.recording is None else f", recording {self.recording}")

    def reason(self) -> str:
        """Say in words what was wrong."""
        others = f" (also {', '.join(self.channels[1:])})" * (len(self.channels) > 1)
        return f"{self.channel}: {CAUSES[self.cause]}{others}"


@dataclass(frozen=True)
class AlarmThreshold:
    """A threshold of surprise, and the false alarms a day that it stands for."""

    surprise: float
    per_day: float
    doubt: str
    """Why the normal data can't bear it out, if it can't."""

    @classmethod
    def of(cls, monitor: SeriesMonitor, per_day: float | None) -> "AlarmThreshold":
        """Find the threshold for so many a day. Warn if the normal data can't bear it out."""
        check("false_alarms_per_day", per_day, Annotated[float | None, Between(1e-9, 1e9)])
        usual = max(1 / USUAL_LENGTHS, monitor.spec.samples / USUAL_SAMPLES)
        alarms, doubt = usual if per_day is None else per_day * monitor.days, ""
        if alarms < FEWEST_ALARMS:
            have, needed = (86_400 * monitor.days * x for x in (1, FEWEST_ALARMS / alarms))
            remedy = (
                "For a sure one, calibrate on more normal data, or give --false-alarms-per-day "
                f"{least_rate(monitor.days)} or more."
            )
            doubt = (
                f"There is too little normal data to promise {_plain(alarms / monitor.days)} "
                f"false alarms a day: that takes {duration(needed)}, and there is "
                f"{duration(have)}. The threshold is extrapolated. {remedy}"
            )
            if per_day is None:
                doubt = (
                    "The default threshold is for a rarer alarm than the normal data could show, "
                    f"so its rate is extrapolated. {remedy}"
                )
            else:
                warn(doubt)
        normal = monitor.normal_scores
        threshold = normal.surprise(np.array([normal.level(alarms)]))[0]
        return cls(float(min(threshold, np.float32(BROKEN - 1))), alarms / monitor.days, doubt)

    def excess(self, rows: int, raised: int, alarms: int, days: float) -> str:
        """Say so if far more is in alarm than normal data would be."""
        share, promised = raised / max(rows, 1), self.per_day * days
        is_long = share > max(LEAST_SHARE, min(FAR_ABOVE * math.exp(-self.surprise), 0.7))
        if rows < MIN_ROWS or not (is_long or alarms > 10 + 4 * promised):
            return ""
        return (
            f"The share of alarms is far above the promise: {share:.0%} of the rows are in alarm. "
            f"Normal data would raise about {_plain(promised, 2)} alarms, and this raised "
            f"{alarms:,}. Either there is a fault, or the normal state has drifted. If it has, "
            "give recent normal data to ncekit calibrate."
        )


def in_words(per_day: float) -> str:
    """Say how often alarms come."""
    return f"{_plain(per_day)} a day" if per_day >= 1 else f"one in {duration(86_400 / per_day)}"


def least_rate(days: float) -> str:
    """Return the fewest false alarms a day that so much normal data can promise, rounded up."""
    return _plain(1.005 * FEWEST_ALARMS / days)


def _plain(number: float, digits: int = 3) -> str:
    return np.format_float_positional(number, digits, fractional=False, trim="-")


class RowScores(NamedTuple):
    """The surprise of each row, and whether it is in alarm."""

    surprise: Floats
    channel: Ints
    """The number of the channel behind an alarm, or −1 where there is none."""


class LogOrigin(NamedTuple):
    """Where some rows come from, and when that began in seconds since 1970, if it has dates."""

    path: str
    recording: str | None
    began: float | None


class AlarmDetector:
    """Follows one recording. Rows in pieces of any size give the same alarms."""

    def __init__(self, monitor: SeriesMonitor, threshold: float, origin: LogOrigin) -> None:
        self._monitor, self._threshold, self._origin = monitor, np.float32(threshold), origin
        self._names, channels = monitor.series.roles.channels, monitor.channels
        bounds = channels.scaling[0] + channels.scaling[1] * monitor.profile.bounds
        self._resampler = Resampler(monitor.series, bounds)
        self._inactivity = InactivityCounter(len(self._names))
        self._run = MonitorRun(monitor, self._inactivity)
        self._outages = OutageCounter(channels.longest)
        self._last = RowScores(np.zeros(1, np.float32), np.full(1, -1))
        self._state = np.zeros((1, 1 + 2 * len(self._names)), bool)
        self._named = set[int]()

    def push(
        self, times: Numbers, values: Numbers, rows: Ints
    ) -> tuple[RowScores, dict[int, Alarm]]:
        """Score the next rows. Also return the alarms that begin, by their places among these rows.

        `times` are in seconds from the recording's start, and `rows` are the rows' numbers.
        """
        scores = RowScores(np.empty(len(times), np.float32), np.empty(len(times), np.int16))
        alarms, done = {}, 0
        for piece in network_chunks(slice(0, len(times)), self._monitor.forecaster):
            for samples in self._resampler.push(times[piece], values[piece]):
                if samples.fresh:
                    self._run = MonitorRun(self._monitor, self._inactivity)
                known = [self._last]
                if len(samples.values):
                    ends = samples.rows.clip(0)
                    ends = ends[np.diff(ends, prepend=-1) > 0]
                    found, onsets = self._judge(samples.values, ends)
                    for sample, (channels, cause) in onsets.items():
                        place = done + int(samples.rows.searchsorted(sample))
                        about = rows[place], times[place], found.surprise[sample]
                        alarms[place] = self._alarm(*about, channels, cause)
                    known.append(found)
                every = [np.concatenate(x) for x in zip(*known, strict=True)]
                span = slice(done, done + len(samples.rows))
                scores.surprise[span], scores.channel[span] = (x[samples.rows + 1] for x in every)
                self._last, done = RowScores(*(x[-1:] for x in every)), span.stop
        return scores, alarms

    def push_outages(self, times: Numbers, is_empty: Mask, rows: Ints) -> tuple[Mask, list[Alarm]]:
        """Of all the rows, with or without values, find those in which all is dead."""
        ages, channels = self._outages.push(is_empty), [*range(len(self._names))][:NAMED]
        onsets = np.flatnonzero(ages == 1)
        return ages > 0, [self._alarm(rows[n], times[n], BROKEN, channels, "dead") for n in onsets]

    def _judge(
        self, samples: Numbers, ends: Ints
    ) -> tuple[RowScores, dict[int, tuple[list[int], str]]]:
        """Score samples. An alarm can begin only at `ends`, which are those of real rows."""
        evidence, is_stuck, is_dead = self._run.push(samples)
        surprise = self._monitor.normal_scores.surprise(evidence.scores)
        is_broken = is_stuck | is_dead
        is_high, has_broken = surprise > self._threshold, is_broken.any(1)
        channel = np.where(has_broken, is_broken.argmax(1), -1)
        channel = np.where(is_high, evidence.channels.argmax(1), channel)
        # Within an alarm, a channel that comes to dwarf all the others is news too.
        parts = evidence.channels
        others = parts.sum(1, keepdims=True) - parts
        dwarfs = is_high[:, None] & (parts > DWARFS * others)
        states = np.concatenate([self._state, np.column_stack([is_high, is_broken, dwarfs])[ends]])
        onsets = {}
        for number in np.flatnonzero((states[1:] & ~states[:-1]).any(1)):
            sample, is_new = int(ends[number]), states[number + 1] & ~states[number]
            if not states[number].any():
                self._named = set()
            if broken := np.flatnonzero(is_new[1 : 1 + len(self._names)]).tolist():
                channels, cause = broken, "stuck" if is_stuck[sample, broken[0]] else "dead"
            else:
                order, sign = (-parts[sample]).argsort(kind="stable"), evidence.signs[sample]
                channels = order[parts[sample, order] >= NAMED_SHARE * parts[sample].max()].tolist()
                cause = "network" if sign < 0 else self._monitor.signs[sign].kind
            if not self._named.issuperset(broken or channels[:1]):
                onsets[sample] = channels[:NAMED], cause
            self._named.update(broken or channels[:1])
        self._state = states[-1:]
        return RowScores(np.maximum(surprise, np.float32(BROKEN) * has_broken), channel), onsets

    def _alarm(
        self, row: int, time: float, surprise: float, channels: list[int], cause: str
    ) -> Alarm:
        path, recording, began = self._origin
        stamp = None if began is None else str(as_dates(np.array(began + time)).item())
        names, start = [self._names[number] for number in channels], round(float(time), 9)
        return Alarm(
            path, recording, int(row), start, stamp, names[0], names, cause, float(surprise)
        )


def completed(
    alarms: dict[int, Alarm], scores: RowScores, times: Numbers, period: float
) -> list[Alarm]:
    """Give a whole recording's alarms their ends and peaks. A row lasts `period` seconds."""
    is_raised = scores.channel >= 0
    lulls = np.flatnonzero(is_raised & np.diff(is_raised, append=False)) + 1
    stops = {first: lulls[lulls.searchsorted(first, "right")] for first in alarms}
    return [
        replace(
            alarm,
            end=round(float(times[stops[n] - 1] + period), 9),
            surprise=float(scores.surprise[n : stops[n]].max()),
        )
        for n, alarm in alarms.items()
    ]
