"""Making a monitor from normal data. No label is used, and the network isn't changed."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from ncekit.data.recordings import Floats, Ints, Mask, Numbers, Recording
from ncekit.data.scratch import Stretches
from ncekit.data.series.modality import Series
from ncekit.monitoring.evidence import Combiner, ScoreDistribution, SignDistributions, SignWeights
from ncekit.monitoring.monitor import Forecaster
from ncekit.monitoring.sensors import InactivityCounter, Resampler
from ncekit.monitoring.series import ChannelStats, Excerpt, MonitorSpec, SeriesMonitor
from ncekit.monitoring.signs import (
    MEASURED_FRAMES,
    NETWORK_SIGNS,
    MeasureRun,
    NetworkMeasures,
    NetworkRun,
    NormalProfile,
    RunningMeans,
    Sign,
    SignRun,
    chunks,
    network_signs,
    signs_for,
)
from ncekit.progress import progress
from ncekit.training.hardware import seeded

FOLDS, WARM_UP = 5, 1024
MAX_NUMBERS, MIN_SAMPLES, MAX_FRAMES, MAX_RUNS = 1 << 21, 4096, 1 << 17, 200
"""Of more normal data, pieces are taken at random."""
PIECES, MIN_FRAMES = 32, 24


@dataclass(frozen=True)
class NormalData:
    """Runs of samples, end to end."""

    filled: Numbers
    """(samples, channels), with the value before in place of a missing one."""
    longest: Numbers
    edges: Ints
    """Where each run begins, and the last one ends."""
    is_unseen: Mask
    """Whether the network was trained without each sample."""

    @classmethod
    def read(
        cls, series: Series, recordings: Sequence[Recording], held_out: Stretches | None
    ) -> "NormalData":
        most = min(max(MIN_SAMPLES, MAX_NUMBERS // len(series.centres)), MAX_FRAMES * series.hop)
        runs, unseen = [], []
        for number, rows in _pieces(recordings, most, series.rate):
            log, done = recordings[number].log, rows.start
            for samples in Resampler(series).push(log.times[rows], log.as_read(rows)):
                frames = (
                    log.times[done] * series.rate + np.arange(len(samples.values))
                ) / series.hop
                runs.append(InactivityCounter(len(series.centres)).push(samples.values))
                unseen.append(_within(frames, number, held_out))
                done += len(samples.rows)
            log.release()
        kept = sorted(sorted(range(len(runs)), key=lambda n: -len(unseen[n]))[:MAX_RUNS])
        return cls(
            np.concatenate([runs[number].filled for number in kept]),
            np.max([run.longest() for run in runs], 0),
            np.cumsum([0, *(len(unseen[number]) for number in kept)]),
            np.concatenate([unseen[number] for number in kept]),
        )

    @property
    def runs(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.edges.tolist())]

    @property
    def ages(self) -> Ints:
        return np.arange(len(self.filled)) - np.repeat(self.edges[:-1], np.diff(self.edges))


def calibrate(
    forecaster: Forecaster,
    recordings: Sequence[Recording],
    held_out: Stretches | None,
    uses_network: bool,
) -> SeriesMonitor:
    """Make the monitor that takes these series as normal.

    `held_out` are the frames that the network was trained without. With None, all are.
    """
    series = forecaster.modality
    assert isinstance(series, Series)
    with progress("Calibrating") as update, seeded(0) as rng:
        data = NormalData.read(series, recordings, held_out)
        channels, ages = _channels(data), data.ages
        samples = channels.standardise(data.filled)
        signs, complete = signs_for(*samples.shape), np.nan_to_num(samples)
        # Each fold's signs come from a profile of the others, so that they vary as new data's do.
        of_channels = np.empty((len(samples), len(signs), samples.shape[1]), np.float32)
        for number, fold in enumerate(_folds(len(samples))):
            profile = NormalProfile.fit(*_without(fold, complete, ages), signs)
            of_channels[fold] = _signs_within(fold, profile, signs, samples, data.edges)
            update(0.5 * (number + 1) / FOLDS)
        measures = _fit_measures(forecaster, data, rng) if uses_network else None
        update(0.7)
        scaling, of_network = _network_signs(measures, forecaster, data)
        weights = SignWeights(
            SignDistributions.fit(of_channels, signs),
            SignDistributions.fit(of_network, NETWORK_SIGNS),
            scaling,
        )
        scores = []
        for run in data.runs:
            combiner, pieces = Combiner(weights, signs), chunks(run, samples.shape[1])
            combined = [combiner.push(of_channels[x], of_network[x]).scores for x in pieces]
            scores.append(np.concatenate(combined))
    header = max((list(x.columns) for x in recordings), key=len)
    spec = MonitorSpec(len(samples), len(measures.noise.means) if measures else 0, header)
    profile, excerpt = NormalProfile.fit(complete, ages, signs), Excerpt.of(complete, ages)
    normal = ScoreDistribution.fit(scores)
    monitor = SeriesMonitor(forecaster, spec, channels, profile, measures, weights, normal, excerpt)
    excerpt.keep(monitor.key)
    return monitor


def _folds(count: int) -> list[slice]:
    edges = np.linspace(0, count, min(FOLDS, count) + 1).astype(int).tolist()
    return [slice(*ends) for ends in pairwise(edges)]


def _without(fold: slice, samples: Numbers, ages: Ints) -> tuple[Numbers, Ints]:
    """Leave out a fold. What follows it begins a run."""
    later = np.minimum(ages[fold.stop :], np.arange(len(ages) - fold.stop))
    if not fold.start and not len(later):
        return samples, ages
    return np.delete(samples, fold, 0), np.append(ages[: fold.start], later)


def _pieces(recordings: Sequence[Recording], most: int, rate: float) -> list[tuple[int, slice]]:
    """Choose rows of the recordings that make about `most` samples, in long pieces."""
    pieces = []
    for number, recording in enumerate(recordings):
        count, pace = len(recording.log.times), rate / recording.rate
        size = max(1, int(most / PIECES / pace))
        pieces += [(number, x, min(x + size, count), pace) for x in range(0, count, size)]
    order = np.random.default_rng(0).permutation(len(pieces))
    samples = np.cumsum([(pieces[n][2] - pieces[n][1]) * pieces[n][3] for n in order])
    joined: list[tuple[int, slice]] = []
    for number, first, stop, _ in sorted(
        pieces[n] for n in order[: samples.searchsorted(most) + 1]
    ):
        if joined and (joined[-1][0], joined[-1][1].stop) == (number, first):
            first = joined.pop()[1].start
        joined.append((number, slice(first, stop)))
    return joined


def _within(frames: Numbers, recording: int, stretches: Stretches | None) -> Mask:
    found = np.full(len(frames), stretches is None)
    for number in np.flatnonzero(stretches.recording == recording) if stretches else ():
        assert stretches
        start = stretches.start[number]
        found[slice(*frames.searchsorted([start, start + stretches.length[number]]))] = True
    return found


def _channels(data: NormalData) -> ChannelStats:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty channels.
        means, spreads = np.nanmean(data.filled, 0), np.nanstd(data.filled, 0)
        ranges = np.nanquantile(data.filled, [0.005, 0.995], 0)
    is_constant = ~(spreads > 1e-12 * np.abs(means))
    spreads = np.where(is_constant, 1e-3 * np.abs(np.nan_to_num(means)) + 1e-9, spreads)
    longest = np.stack([np.where(is_constant, np.inf, data.longest[0]), data.longest[1]])
    return ChannelStats(np.stack([means, spreads]), ranges, longest)


def _signs_within(
    fold: slice, profile: NormalProfile, signs: list[Sign], samples: Numbers, edges: Ints
) -> Floats:
    found = []
    for start, stop in pairwise(edges.tolist()):
        first, stop = max(start, fold.start), min(stop, fold.stop)
        if first < stop:
            run, start = SignRun(profile, signs), max(start, first - WARM_UP)
            pieces = [run.push(samples[x]) for x in chunks(slice(start, stop), samples.shape[1])]
            found.append(np.concatenate(pieces)[first - start :])
    return np.concatenate(found)


def _is_known(data: NormalData) -> Mask:
    """Choose the samples that the context's density learns from, so that others can test it."""
    if 0 < np.mean(data.is_unseen) < 0.5:
        return np.asarray(~data.is_unseen)
    return np.arange(len(data.filled)) % (size := -(-len(data.filled) // 2)) < 0.75 * size


def _fit_measures(
    forecaster: Forecaster, data: NormalData, rng: np.random.Generator
) -> NetworkMeasures | None:
    is_known, hop = _is_known(data), forecaster.modality.frontend.hop
    frames = list[Sequence[torch.Tensor]]()
    if min(is_known.sum(), (~is_known).sum()) < MIN_FRAMES * hop:
        return None
    size = hop * MEASURED_FRAMES // PIECES
    starts = [(x, run.stop) for run in data.runs for x in range(run.start, run.stop, size)]
    for number in rng.permutation(len(starts)):
        start, stop = starts[number]
        if is_known[start] and sum(len(x) for x, _ in frames) < MEASURED_FRAMES:
            filled = data.filled[start : min(stop, start + size)]
            if found := NetworkRun(forecaster).push(filled):
                kept = torch.tensor(is_known[start + hop - 1 :: hop][: len(found[0])].copy())
                frames.append((found[1][kept], found[2][kept]))
    if sum(len(contexts) for contexts, _ in frames) < MIN_FRAMES:
        return None
    contexts, latents = (torch.cat(x).nan_to_num() for x in zip(*frames, strict=True))
    return NetworkMeasures.fit(contexts, latents, rng)


def _network_signs(
    fitted: NetworkMeasures | None, forecaster: Forecaster, data: NormalData
) -> tuple[Numbers, Floats]:
    """Return the scaling of the measures on new data, and the signs of every sample.

    What was learned from looks more usual than new data does, so it gets a scaling of its own.
    """
    measures, is_known = np.full((len(data.filled), 2), np.nan), _is_known(data)
    for run in data.runs if fitted else ():
        assert fitted
        measuring = MeasureRun(fitted, forecaster)
        for piece in chunks(run, 1):
            filled = data.filled[piece]
            measures[piece] = measuring.push(filled, np.zeros(len(filled), bool))
    for part in (is_known, ~is_known):
        values = measures[part & ~np.isnan(measures[:, 0])]
        low, middle, high = (
            np.quantile(values, [0.1, 0.5, 0.9], 0) if len(values) else np.full((3, 2), np.nan)
        )
        scaling = np.stack([middle, high - low + 1e-3])
        measures[part] = (measures[part] - scaling[0]) / scaling[1]
    signs = [network_signs(measures[run], RunningMeans()) for run in data.runs]
    return scaling, np.concatenate(signs)
