"""Some of a detector's hits, misses and false alarms, for a report to show and play."""

from contextlib import suppress

import numpy as np

from ncekit.errors import InputError
from ncekit.evaluation.detection import Exhibit
from ncekit.evaluation.intervals import Array
from ncekit.events.features import Features
from ncekit.events.precision import Judge
from ncekit.outputs.report.previews import Place

SHOWN = 6


def of(judge: Judge, events: Array, features: Features, usual: float) -> list[Exhibit]:
    """Show the likeliest false alarms, and hits and misses that are spread through theirs."""
    hits, alarms, misses = judge.outcomes(events, judge.threshold(events))
    chosen = {"false alarm": alarms[:SHOWN], "miss": _spread(misses), "hit": _spread(hits)}
    modality, exhibits = features.encoder.modality, []
    for outcome, rows in chosen.items():
        for number, kind, start, end, probability in rows.tolist():
            recording = features.recordings[number]
            start, end = max(start, 0), min(end, recording.seconds)
            margin = min(2 * max(usual, end - start), max(0, modality.previewed - end + start) / 2)
            first = max(start - margin, 0)
            last = min(end + margin, first + modality.previewed, recording.seconds)
            with suppress(InputError, ValueError):
                [preview] = modality.previews(recording, [Place(first, last)])
                box = (start - first) / (last - first), min(1, (end - first) / (last - first))
                event = recording.title, start, end, judge.classes[kind], probability
                shown = preview.picture, preview.sound, preview.caption
                exhibits.append(Exhibit(outcome, *event, box, *shown))
    return exhibits


def _spread(rows: Array) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(SHOWN, len(rows))).astype(int)])
