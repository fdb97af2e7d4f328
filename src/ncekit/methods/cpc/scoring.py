"""Scoring recordings for surprise: the file, the list of stretches, and their pictures."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ncekit.data.frames import Block
from ncekit.data.outputs import check_output
from ncekit.data.pooling import pool_rows
from ncekit.data.recordings import Floats, Ints, Recording, Skips, as_dates
from ncekit.errors import InputError
from ncekit.evaluation.surprises import SurprisePlot, Surprising, envelope, remark, stretches
from ncekit.features.destinations import TableOutput
from ncekit.features.passes import Parts, Written
from ncekit.features.writing import write_rows
from ncekit.files import check_not_inputs, check_output_file, replacing
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.nn.surprise import RunState
from ncekit.report import render_page
from ncekit.settings.units import Unit

LISTED, OVERVIEWS, CLOSE_UPS, BINS, CHANNELS = 10, 3, 6, 600, 4


@dataclass(frozen=True)
class SurpriseScores(Written):
    """What `write_surprise` wrote, with the stretches that stand out and the page's path."""

    stretches: list[Surprising]
    """The most surprising first."""
    page: str


@dataclass(frozen=True)
class _Track:
    """The surprise of each frame of one recording."""

    number: int
    frames: Ints
    surprise: Floats


_Top = tuple[float, int, int, _Track]


def surprise(fitted: CPCEncoder, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
    """Yield blocks of each frame's surprise, in the recordings' order."""
    device, past = fitted.objective.network.mean.device, RunState()
    for block in fitted.embedder("all").blocks(recordings, skips):
        past = RunState() if block.fresh else past
        values = fitted.surprise(fitted.objective, torch.from_numpy(block.values).to(device), past)
        yield block.holding(values.cpu().numpy())


def write(fitted: CPCEncoder, data: Any, output: Path, strict: bool) -> SurpriseScores:
    """Write each frame's surprise to `output`, and a page beside it, with .html added."""
    check_output(output)
    domain = fitted.modality
    frame = domain.frame_seconds
    if (page := output.with_name(f"{output.name}.html")).is_dir():
        raise InputError(f"{page}: is a folder, and the page goes there. Choose another name.")
    check_output_file(page)
    check_not_inputs([page], domain.files(data))
    recordings: list[Recording] = []
    top: list[_Top] = []

    def noted(batch: Sequence[Recording], first: int, skips: Skips) -> Iterator[Block]:
        for number, group in groupby(surprise(fitted, batch, skips), lambda x: x.recording):
            yield from (blocks := list(group))
            frames = np.concatenate([x.first + np.arange(len(x.values)) for x in blocks])
            track = _Track(first + number, frames, np.concatenate([x.values for x in blocks]))
            if batch[number].name not in skips.causes:
                found = [(*x, track) for x in stretches(frames, track.surprise, fitted.plan.window)]
                top[:] = heapq.nlargest(LISTED, top + found, key=lambda x: x[0])

    def compute(batch: Sequence[Recording], skips: Skips) -> Parts:
        first = len(recordings)
        recordings.extend(batch)
        rows = pool_rows(noted(batch, first, skips), batch, Unit("frame"), domain)
        return (x.named(surprise=x.values) for x in rows)

    written = write_rows(domain, fitted.options, data, TableOutput(output), compute, None, strict)

    listed = [_locate(recordings[x.number], a * frame, b * frame, peak) for peak, a, b, x in top]
    tracks = list({x.number: x for *_, x in top}.values())[:OVERVIEWS]
    places = {x.number: stretch.place() for (*_, x), stretch in zip(top, listed, strict=True)}
    overviews = [
        _plot(fitted, recordings, top, x, 0, x.frames[-1] + 1, places[x.number]) for x in tracks
    ]
    close_ups = []
    for rank, (_, first, stop, track) in enumerate(top[:CLOSE_UPS], 1):
        margin = max(stop - first, 2 * fitted.plan.window)
        ends = max(0, first - margin), min(stop + margin, track.frames[-1] + 1)
        close_ups.append(_plot(fitted, recordings, top, track, *ends, f"Stretch {rank}"))
    content = {
        "written": written,
        "stretches": listed,
        "remark": remark(listed),
        "overviews": overviews,
        "close_ups": close_ups,
    }
    with replacing(page) as temporary:
        temporary.write_bytes(render_page("surprise.html", **content).encode())
    return SurpriseScores(**vars(written), stretches=listed, page=str(page))


def _locate(recording: Recording, start: float, end: float, peak: float) -> Surprising:
    """Describe a surprising stretch by its recording and its times."""
    timestamp = None
    if recording.origin is not None:
        timestamp = str(as_dates(np.array(recording.origin + start)).item())
    end = min(end, recording.seconds)
    return Surprising(
        recording.name, recording.part, round(start, 9), round(end, 9), timestamp, peak
    )


def _plot(
    fitted: CPCEncoder,
    recordings: Sequence[Recording],
    top: list[_Top],
    track: _Track,
    first: int,
    stop: int,
    title: str,
) -> SurprisePlot:
    """Gather what draws a recording's signal and surprise from frame `first` to `stop`."""
    domain, recording = fitted.plan.domain, recordings[track.number]
    frame, rate = domain.frame_seconds, domain.rate
    start, end = first * frame, stop * frame
    bins = max(1, min(BINS, round((end - start) * rate)))
    names = domain.signal((recording, start, end))[0]

    def samples() -> Iterator[tuple[Any, Any]]:
        for a, b in domain.runs(recording):
            if (a := max(a, start)) < (b := min(b, end)):
                for block in domain.signal((recording, a, b))[1]:
                    yield (
                        (a - start + (np.arange(len(block)) + 0.5) / rate) / (end - start) * bins,
                        block,
                    )
                    a += len(block) / rate

    def clock(seconds: Any) -> Any:
        return seconds if recording.origin is None else as_dates(recording.origin + seconds)

    low, high = envelope(samples(), bins, len(names))
    # A frame may cover several bins, so it is counted at several places.
    shares = np.linspace(0, 1, 2 * bins // (stop - first) + 1, endpoint=False)
    places = (
        ((track.frames + x - first) / (stop - first) * bins, track.surprise[:, None])
        for x in shares
    )
    scores = envelope(places, bins, 1)[1][:, 0]
    marked = [
        (n, clock(np.array([a, b]) * frame)) for n, (_, a, b, x) in enumerate(top, 1) if x is track
    ]
    shown = _notable_channels(low, high, scores)
    times = clock(start + (np.arange(bins) + 0.5) * (end - start) / bins)
    return SurprisePlot(
        title, times, [names[n] for n in shown], low[:, shown], high[:, shown], scores, marked
    )


def _notable_channels(low: Floats, high: Floats, scores: Floats) -> list[int]:
    """Choose the few channels whose level or movement differs most where surprise is high."""
    low, high, weights = np.nan_to_num(low), np.nan_to_num(high), np.nan_to_num(scores) ** 2
    traits = np.stack([low, high, np.abs(np.diff(high, axis=0, prepend=high[:1]))])
    traits = (traits - traits.mean(1, keepdims=True)) / (traits.std(1, keepdims=True) + 1e-30)
    return sorted((-np.abs(weights @ traits).max(0)).argsort()[:CHANNELS].tolist())
