"""Pictures of the stretches that stand out: a signal, with its surprise beneath it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ncekit.data.recordings import Floats, Ints, Numbers, Recording, as_dates
from ncekit.data.sequence_modality import SequenceModality
from ncekit.encoders.passes.destinations import TableOutput
from ncekit.monitoring.surprises import STANDS_OUT, SurprisePlot, Surprising, envelope, stretches
from ncekit.outputs.output import Output, page_beside
from ncekit.outputs.report import render_page
from ncekit.outputs.tables import check_table_name

LISTED, OVERVIEWS, CLOSE_UPS, BINS, CHANNELS = 10, 3, 6, 600, 4


@dataclass(frozen=True, eq=False)
class Track:
    """The surprise of each frame of one recording."""

    recording: Recording
    frames: Ints
    surprise: Floats

    def highlights(self, window: int) -> list["Highlight"]:
        return [Highlight(*x, self) for x in stretches(self.frames, self.surprise, window)]

    def peak(self) -> "Highlight":
        frame = int(self.frames[self.surprise.argmax()])
        return Highlight(float(self.surprise.max()), frame, frame + 1, self)


@dataclass(frozen=True)
class Highlight:
    """A stretch of a track, in frames, with the channels that are behind it if those are known."""

    peak: float
    first: int
    stop: int
    track: Track
    channels: Sequence[str] = ()

    def located(self, frame: float) -> Surprising:
        recording, start, timestamp = self.track.recording, self.first * frame, None
        if recording.origin is not None:
            timestamp = str(as_dates(np.array(recording.origin + start)).item())
        ends = round(start, 9), round(min(self.stop * frame, recording.seconds), 9)
        return Surprising(recording.name, recording.part, *ends, timestamp, self.peak)


def highest(highlights: Sequence[Highlight]) -> list[Highlight]:
    return sorted(highlights, key=lambda x: -x.peak)[:LISTED]


def page_for(output: TableOutput, inputs: Sequence[Path]) -> Output:
    """Claim the page beside an output."""
    check_table_name(output.path)
    return Output.claim(page_beside(output.path), output.overwrite, inputs)


@dataclass(frozen=True)
class Gallery:
    domain: SequenceModality
    window: int
    highlights: list[Highlight]
    threshold: float = STANDS_OUT
    ranges: Numbers | None = None
    """(2, channels): each one's normal range."""

    def write(self, page: Output, template: str, **content: Any) -> None:
        tracks = list(dict.fromkeys(x.track for x in self.highlights))[:OVERVIEWS]
        overviews, close_ups = [], []
        for track in tracks:
            named = [x for own in self.highlights if own.track is track for x in own.channels]
            overviews.append(
                self._plot(track, 0, track.frames[-1] + 1, track.recording.title, named)
            )
        for rank, x in enumerate(self.highlights[:CLOSE_UPS], 1):
            margin = max(x.stop - x.first, self.window // 4 if x.channels else 2 * self.window)
            ends = max(0, x.first - margin), min(x.stop + margin, x.track.frames[-1] + 1)
            title = f"{'Alarm' if x.channels else 'Stretch'} {rank}"
            close_ups.append(self._plot(x.track, *ends, title, x.channels))
        html = render_page(template, overviews=overviews, close_ups=close_ups, **content)
        page.write(html.encode(errors="replace"))

    def _plot(
        self, track: Track, first: int, stop: int, title: str, named: Sequence[str]
    ) -> SurprisePlot:
        """Gather what draws a recording's signal and surprise from frame `first` to `stop`."""
        domain, recording = self.domain, track.recording
        frame, rate = domain.frame_seconds, domain.rate
        start, end = first * frame, stop * frame
        bins = max(1, min(BINS, round((end - start) * rate)))
        names = domain.signal((recording, start, end))[0]

        def samples() -> Iterator[tuple[Any, Any]]:
            for a, b in domain.runs(recording):
                if (a := max(a, start)) < (b := min(b, end)):
                    for block in domain.signal((recording, a, b))[1]:
                        times = a - start + (np.arange(len(block)) + 0.5) / rate
                        yield times / (end - start) * bins, block
                        a += len(block) / rate

        def clock(seconds: Any) -> Any:
            return seconds if recording.origin is None else as_dates(recording.origin + seconds)

        low, high = envelope(samples(), bins, len(names))
        # A frame may cover several bins, so it is counted at several places.
        shares = np.linspace(0, 1, 2 * bins // (stop - first) + 1, endpoint=False)
        places = ((track.frames + x - first) / (stop - first) * bins for x in shares)
        scores = envelope(((x, track.surprise[:, None]) for x in places), bins, 1)[1][:, 0]
        marked = [
            (rank, clock(np.array([x.first, x.stop]) * frame))
            for rank, x in enumerate(self.highlights, 1)
            if x.track is track
        ]
        shown = [*map(names.index, dict.fromkeys(named))][:CHANNELS] or _notable(low, high, scores)
        times = clock(start + (np.arange(bins) + 0.5) * (end - start) / bins)
        signal = [names[n] for n in shown], low[:, shown], high[:, shown]
        ranges = None if self.ranges is None else self.ranges[:, shown]
        return SurprisePlot(title, times, *signal, scores, marked, self.threshold, ranges)


def _notable(low: Floats, high: Floats, scores: Floats) -> list[int]:
    """Choose the few channels whose level or movement differs most where surprise is high."""
    low, high, weights = np.nan_to_num(low), np.nan_to_num(high), np.nan_to_num(scores) ** 2
    traits = np.stack([low, high, np.abs(np.diff(high, axis=0, prepend=high[:1]))])
    traits = (traits - traits.mean(1, keepdims=True)) / (traits.std(1, keepdims=True) + 1e-30)
    return sorted((-np.abs(weights @ traits).max(0)).argsort()[:CHANNELS].tolist())
