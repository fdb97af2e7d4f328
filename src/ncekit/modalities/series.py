"""Sensor series as a domain of CPC. Every size follows from the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import torch
from msgspec import Meta
from torch import nn

from ncekit.data.labels import Labels, Request
from ncekit.data.recordings import Floats, Numbers, Recording, Skips
from ncekit.data.series import grid, indexing, marks, sources, survey
from ncekit.data.series.feed import SeriesFeed
from ncekit.data.series.roles import Roles
from ncekit.errors import InputError, warn
from ncekit.evaluation import steadiness, stretching
from ncekit.evaluation.checks import Check
from ncekit.evaluation.metrics import duration
from ncekit.modalities.sequences import Preset, SequenceModality, Stretch
from ncekit.nn.encoders import FrameEncoder
from ncekit.nn.frontends import Changes
from ncekit.settings.cpc import CPCSettings
from ncekit.settings.rules import Between, check, names_of
from ncekit.settings.series import SeriesSettings
from ncekit.settings.tables import TableOptions

WINDOW, AHEAD, MAX_SPAN, MAX_FRAME = 32, 8, 4096, 8192


class Series(SequenceModality, tag="series"):
    """A frame is `span` samples, every `hop`: each channel's level, its changes and their size."""

    roles: Roles
    rate: Annotated[float, Meta(ge=1e-12, le=1e12)]
    hop: Annotated[int, Meta(ge=1, le=MAX_SPAN)]
    span: Annotated[int, Meta(ge=2, le=MAX_SPAN)]
    centres: list[float]
    scales: list[Annotated[float, Meta(gt=0)]]
    changes: list[Annotated[float, Meta(gt=0)]]
    """The usual step from one sample to the next, in units of `scales`."""
    upsampling: Annotated[float, Meta(ge=1, le=survey.MAX_UPSAMPLING)] = 1.0
    """How many times the rate is the training data's."""

    SUFFIXES, READS = sources.VOTES, sources.SUFFIXES
    NOUN, CLASSIC, SETTINGS = "series", "summary", {"frame"} | names_of(SeriesSettings)

    def __post_init__(self) -> None:
        sizes = {len(x) for x in (self.roles.channels, self.centres, self.scales, self.changes)}
        if len(sizes) > 1 or not self.centres or self.span <= self.hop:
            raise ValueError("its channels and sizes don't agree")
        if self.channels > MAX_FRAME:
            raise InputError(f"A frame of {self.channels:,} numbers is too large. Shorten --frame.")

    @classmethod
    def from_data(
        cls, settings: CPCSettings, data: Any, skips: Skips
    ) -> tuple[Self, list[Recording]]:
        found = sources.sample(sources.find(data, TableOptions.of(settings)), skips)
        roles = indexing.choose_roles(found, settings)
        parts = indexing.read(found, roles, settings.rate or 1.0, skips)
        recordings = indexing.keep(x.recording for x in parts)
        usual = survey.usual_rate(recordings)
        rate = float(settings.rate or usual)
        recordings = survey.at_a_usable_rate(recordings, rate, min(rate, usual), skips)
        seen = survey.survey(recordings, rate)
        if flat := [name for name, x in zip(roles.channels, seen.scales, strict=True) if not x]:
            warn(f"These channels never change, and teach nothing: {', '.join(flat)}.")
        hop, span = _sizes(seen, settings.frame and settings.frame * rate)
        scales, changes = (np.where(x > 0, x, 1).tolist() for x in (seen.scales, seen.changes))
        centres, upsampling = seen.centres.tolist(), max(1.0, rate / usual)
        return cls(roles, rate, hop, span, centres, scales, changes, upsampling), recordings

    def index(self, data: Any, skips: Skips, options: TableOptions) -> list[Recording]:
        found = sources.find(data, self.roles.filled(options), self.roles.known)
        parts = indexing.read(found, self.roles, self.rate, skips)
        return self._usable(indexing.keep(x.recording for x in parts), skips)

    def labelled(
        self, source: Any, request: Request, skips: Skips
    ) -> tuple[Labels, list[Recording]]:
        if request.recordings or not marks.are_inside(source, self.roles.filled(request.options)):
            return super().labelled(source, request, skips)
        labels, recordings = marks.read(source, self.roles, self.rate, request, skips)
        return labels, self._usable(recordings, skips)

    def _usable(self, recordings: list[Recording], skips: Skips) -> list[Recording]:
        return survey.at_a_usable_rate(recordings, self.rate, self.rate / self.upsampling, skips)

    @property
    def hearing(self) -> tuple[float, float]:
        return 0.0, self.rate / 2

    @property
    def channels(self) -> int:
        return len(self.centres) * (self.span + 1)

    @cached_property
    def frontend(self) -> Changes:
        return Changes(self.hop, self.span, self.centres, self.scales, self.changes)

    @property
    def defaults(self) -> Preset:
        window, horizon = (n * self.frame_seconds for n in (WINDOW, self.overlap + AHEAD))
        return Preset(384, window, horizon, "mixed", 16, 3e-3, nn.LSTM, 0.1, 0.3, memory=2 * window)

    def describe(self) -> dict[str, str]:
        rate = (
            f"{self.rate:,.6g} Hz" if self.rate >= 1 else f"a row every {duration(1 / self.rate)}"
        )
        frame = f"a frame of {self.span} samples every {duration(self.frame_seconds)}"
        return {"Columns": self.roles.describe(), "Input": f"{rate}, {frame}"}

    def notes(self) -> dict[str, Any]:
        return {"rate": self.rate, "channels": self.roles.channels}

    def runs(self, recording: Recording) -> list[tuple[float, float]]:
        frames = grid.runs(recording.log, self.rate, self.hop)
        return [(a, b) for a, b in (frames * self.frame_seconds).tolist()]

    def frames(self, recording: Recording, start: float, stop: float) -> Iterator[Floats]:
        for samples in self._samples(recording, start, stop, self.frontend.lead):
            yield self.frontend(samples).numpy()

    def standard(
        self, recording: Recording, start: float, stop: float, lead: int
    ) -> Iterator[Floats]:
        for samples in self._samples(recording, start, stop, lead):
            yield self.frontend.standardise(samples).numpy()

    def _samples(
        self, recording: Recording, start: float, stop: float, lead: int
    ) -> Iterator[torch.Tensor]:
        first = round(start / self.frame_seconds)
        last = max(first + 1, round(stop / self.frame_seconds))
        ends = first * self.hop, last * self.hop
        return map(torch.from_numpy, grid.samples(recording.log, self.rate, *ends, lead, self.hop))

    def feed(self, rate: float | None) -> SeriesFeed:
        limits = Between(self.rate / survey.MAX_UPSAMPLING, self.rate * survey.MAX_UPSAMPLING)
        check("rate", rate, Annotated[float | None, limits])
        return SeriesFeed(self.roles, rate or self.rate, self.rate, self.hop, self.frontend.lead)

    def classic(self) -> "Summary":
        return Summary(self)

    def encoder(self, width: int) -> nn.Module:
        return FrameEncoder.before(width, self.channels)

    def scaling(self, frames: Floats) -> tuple[Floats, Floats]:
        spreads = frames.std(0)
        return frames.mean(0), np.where(spreads > 1e-3, np.maximum(spreads, 0.1), 1)

    def change(self, stretches: Sequence[Stretch]) -> Check:
        return steadiness.of_series(np.concatenate([*self.standard(*x, 0)]) for x in stretches)

    def is_stretched_noise(self, stretches: Sequence[Stretch]) -> bool:
        clips = (np.concatenate([*self.standard(*x, 0)]) for x in stretches)
        return stretching.is_stretched_noise(clips)

    def signal(self, stretch: Stretch) -> tuple[list[str], Iterator[Numbers]]:
        first, stop = (round(seconds * self.rate) for seconds in stretch[1:])
        blocks = grid.samples(stretch[0].log, self.rate, first, max(stop, first + 1), 0, 1)
        return self.roles.channels, blocks


@dataclass(frozen=True)
class Summary:
    """Each channel's samples and the sizes of their steps, which pooling sums up."""

    series: Series

    @property
    def frame_seconds(self) -> float:
        return 1 / self.series.rate

    @property
    def channels(self) -> int:
        return 2 * len(self.series.centres)

    def runs(self, recording: Recording) -> list[tuple[float, float]]:
        return self.series.runs(recording)

    def frames(self, recording: Recording, start: float, stop: float) -> Iterator[Floats]:
        for samples in self.series.standard(recording, start, stop, 1):
            yield np.hstack([samples[1:], np.abs(np.diff(samples, axis=0))])


def _sizes(seen: survey.Survey, given: float | None) -> tuple[int, int]:
    """The hop and the span. Both are longer where the data is smooth, and where there is much."""
    wanted = max(seen.rows / 150_000, seen.smoothness / 4)
    most = min(seen.length / 24, 32, 512 / len(seen.centres))
    hop = max(1, round(given or min(wanted, most)))
    if hop >= MAX_SPAN // 4:
        raise InputError(f"A frame of {hop:,} samples is too long. Lower --frame or --rate.")
    span = min(seen.smoothness + hop / 2, seen.length / 6, 1024 / len(seen.centres))
    return hop, hop * int(np.clip(span // hop, 2, 4))
