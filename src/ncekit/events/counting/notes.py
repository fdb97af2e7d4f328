"""The words that go with counts: what the correction assumes, and how far to trust the times."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ncekit.evaluation.intervals import Array
from ncekit.events.counting.cells import Cells
from ncekit.outputs.metrics import duration

ASSUMPTIONS = (
    "An estimate is (count − false alarms an hour × hours) / recall. Recall and false alarms were "
    "measured on marked recordings that the detector hadn't learned from. The estimate and its 95% "
    "interval assume that those recordings are a fair sample of the ones counted, with every event "
    "marked, and that neither measure changes with the site, the season or the hour."
)
DOUBTS = {
    "differs": "The name and the metadata give different times in {}. The name's is used.",
    "unset": "The date is before 2001 in {}. The recorder's clock may not have been set.",
    "triggered": (
        "AudioMoth's trigger seems to have cut the silences from {}, which makes the times and the "
        "hours wrong. Expand such files with its Configuration App, and count again."
    ),
}
LISTED = 5


@dataclass(frozen=True)
class Total:
    """One class's count in all the recordings. The last five are None if it isn't corrected."""

    label: int | str
    count: int
    estimate: float | None = None
    estimate_low: float | None = None
    estimate_high: float | None = None
    recall: float | None = None
    false_alarms_per_hour: float | None = None


def on_correction(
    totals: Sequence[Total], hours: float, has_tallies: bool, is_measured_threshold: bool
) -> list[str]:
    """Say what the estimates assume, or why there are none."""
    if not has_tallies:
        return [
            "The counts aren't corrected, since this detector holds no record of its misses and "
            "false alarms. Make it again, with probe or label and --background."
        ]
    if not is_measured_threshold:
        return [
            "The counts aren't corrected, since misses and false alarms were measured at the "
            "detector's own threshold. Drop --threshold, or give it to probe."
        ]
    raw = [x for x in totals if x.estimate is None]
    notes = [ASSUMPTIONS] if len(raw) < len(totals) else []
    if refuted := [x for x in totals if _is_refuted(x, hours)]:
        notes.insert(
            0,
            f"Don't use the estimates of {_labels(refuted)}. The marked recordings imply more "
            "false alarms than were found here in all, so they had unmarked events or weren't a "
            "fair sample. Mark every event in some recordings that are chosen at random.",
        )
    if raw:
        notes.append(
            f"The counts of {_labels(raw)} aren't corrected, since the detector found none of "
            "their held-out marks. Mark more of them, in several recordings."
        )
    if wide := [
        x for x in totals if x.count and 4 * (x.estimate_low or 0) < (x.estimate_high or 0)
    ]:
        notes.append(
            f"The intervals of {_labels(wide)} are wide. To narrow them, mark more recordings, "
            "chosen at random, including those with no events."
        )
    return notes


def on_times(cells: Cells, utc_offset: float | None) -> list[str]:
    """Say which clock the days and hours are on, and which recordings' times are in doubt."""
    timed = np.zeros(len(cells.paths), bool)
    timed[cells.recording] = ~np.isnan(cells.hour)
    if not timed.any():
        return ["No recording has a date and time, so activity by hour and day isn't drawn."]
    notes = [_on_zones(cells, timed, utc_offset)]
    if not timed.all():
        notes.append(
            f"There is no date and time for {_recordings(cells, ~timed)}. Such recordings are "
            "counted, but are left out of the drawing."
        )
    for doubt, words in DOUBTS.items():
        if (doubted := cells.doubts == doubt).any():
            notes.append(words.format(_recordings(cells, doubted)))
    return notes


def in_hours(hours: float) -> str:
    """Say how long was searched. Effort is told in hours, however many days they make."""
    return f"{hours:,.1f} hours" if hours >= 1 else duration(3600 * hours)


def _is_refuted(total: Total, hours: float) -> bool:
    """Whether the count is clearly below what false alarms alone would give."""
    expected = (total.false_alarms_per_hour or 0) * hours
    return bool(total.count < expected - 3 * expected**0.5)


def _on_zones(cells: Cells, timed: Array, utc_offset: float | None) -> str:
    zoneless = timed & np.isnan(cells.offsets)
    zones = [_zone(x) for x in np.unique(cells.offsets[timed & ~zoneless])]
    if len(zones) > 1:
        return (
            f"The recorders' clocks are in different zones ({', '.join(zones)}), and each "
            "recording is counted on its own. --utc-offset puts them on one clock."
        )
    if not zones and utc_offset is None:
        return "Times are as the recorders' clocks showed them. No file states a zone."
    zone = zones[0] if utc_offset is None else _zone(utc_offset)
    if zoneless.any():
        return (
            f"Times are in {zone}. No zone is stated in {_recordings(cells, zoneless)}, and such "
            f"times are taken to be in {zone} already."
        )
    is_default = zone == "UTC" and utc_offset is None
    return f"Times are in {zone}." + " For local days and hours, give --utc-offset." * is_default


def _zone(offset: float) -> str:
    hours, minutes = divmod(round(60 * abs(offset)), 60)
    return f"UTC{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


def _recordings(cells: Cells, which: Array) -> str:
    first, *others = cells.paths[which].tolist()
    return f"{first} and {len(others):,} more" if others else str(first)


def _labels(totals: Sequence[Total]) -> str:
    more = f" and {len(totals) - LISTED:,} more" if len(totals) > LISTED else ""
    return ", ".join(str(x.label) for x in totals[:LISTED]) + more
