"""Making a monitor from normal data. No label is used, and the network isn't changed."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from ncekit.data.cache import Stretches
from ncekit.data.recordings import Floats, Ints, Mask, Numbers, Recording
from ncekit.monitoring import contrast as contrasts
from ncekit.monitoring.contrast import Contrast, ContrastRun, NetworkRun
from ncekit.monitoring.holds import HoldCounter
from ncekit.monitoring.monitor import (
    Channels,
    Combiner,
    Monitor,
    MonitorSpec,
    Network,
    Weights,
)
from ncekit.monitoring.sample import Sample
from ncekit.monitoring.signs import RunningMeans, Sign, SignRun, Usual, signs_for
from ncekit.monitoring.tail import Tail
from ncekit.monitoring.ticks import Ticker
from ncekit.monitoring.weighing import Spreads
from ncekit.progress import progress
from ncekit.training.hardware import seeded

FOLDS, WARM_UP = 5, 1024
MAX_NUMBERS, MIN_TICKS, MAX_FRAMES, MAX_RUNS = 1 << 21, 4096, 1 << 17, 200
"""Of more normal data, pieces are taken at random."""
PIECES, CHUNK_NUMBERS = 32, 1 << 15
MIN_FRAMES = 24


@dataclass(frozen=True)
class NormalData:
    """Runs of ticks, end to end."""

    held: Numbers
    """(ticks, channels), with the value before in place of a missing one."""
    longest: Numbers
    edges: Ints
    """Where each run begins, and the last one ends."""
    is_unseen: Mask
    """Whether the network was trained without each tick."""

    @classmethod
    def read(
        cls, network: Network, recordings: Sequence[Recording], held_out: Stretches | None
    ) -> "NormalData":
        series = network.series
        most = min(max(MIN_TICKS, MAX_NUMBERS // len(series.centres)), MAX_FRAMES * series.hop)
        runs, unseen = [], []
        for number, rows in _pieces(recordings, most, series.rate):
            log, done = recordings[number].log, rows.start
            for ticks in Ticker(series).push(log.times[rows], log.as_read(rows)):
                frames = (log.times[done] * series.rate + np.arange(len(ticks.values))) / series.hop
                runs.append(HoldCounter(len(series.centres)).push(ticks.values))
                unseen.append(_within(frames, number, held_out))
                done += len(ticks.rows)
            log.release()
        kept = sorted(sorted(range(len(runs)), key=lambda n: -len(unseen[n]))[:MAX_RUNS])
        return cls(
            np.concatenate([runs[number].held for number in kept]),
            np.max([run.longest() for run in runs], 0),
            np.cumsum([0, *(len(unseen[number]) for number in kept)]),
            np.concatenate([unseen[number] for number in kept]),
        )

    @property
    def runs(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.edges.tolist())]

    @property
    def ages(self) -> Ints:
        return np.arange(len(self.held)) - np.repeat(self.edges[:-1], np.diff(self.edges))


def calibrate(
    network: Network,
    recordings: Sequence[Recording],
    held_out: Stretches | None,
    uses_network: bool,
) -> Monitor:
    """`held_out` are the frames that the network was trained without. With None, all are."""
    with progress("Calibrating") as update, seeded(0) as rng:
        data = NormalData.read(network, recordings, held_out)
        channels, ages = _channels(data), data.ages
        ticks = channels.standardise(data.held)
        signs = signs_for(*ticks.shape)
        own = np.empty((len(ticks), len(signs), ticks.shape[1]), np.float32)
        for number, fold in enumerate(_folds(len(ticks))):
            usual = Usual.fit(*_without(fold, np.nan_to_num(ticks), ages), signs)
            own[fold] = _signs_within(fold, usual, signs, ticks, data.edges)
            update(0.5 * (number + 1) / FOLDS)
        contrast = _fit_contrast(network, data, rng) if uses_network else None
        update(0.7)
        scaling, joint = _network_signs(contrast, network, data)
        weighing = Weights(Spreads.fit(own, signs), Spreads.fit(joint, contrasts.SIGNS), scaling)
        scores = []
        for run in data.runs:
            combiner, pieces = Combiner(weighing, signs), chunks(run, ticks.shape[1])
            scores.append(np.concatenate([combiner.push(own[x], joint[x]).scores for x in pieces]))
    components = len(contrast.noise.means) if contrast else 0
    header = max((x.columns for x in recordings), key=len)
    spec = MonitorSpec(len(ticks), components, list(header))
    usual = Usual.fit(filled := np.nan_to_num(ticks), ages, signs)
    sample = Sample.of(filled, ages)
    monitor = Monitor(spec, network, channels, usual, contrast, weighing, Tail.fit(scores), sample)
    sample.keep(monitor.key)
    return monitor


def _folds(count: int) -> list[slice]:
    edges = np.linspace(0, count, min(FOLDS, count) + 1).astype(int).tolist()
    return [slice(*ends) for ends in pairwise(edges)]


def _without(fold: slice, ticks: Numbers, ages: Ints) -> tuple[Numbers, Ints]:
    """Leave out a fold. What follows it begins a run."""
    later = np.minimum(ages[fold.stop :], np.arange(len(ages) - fold.stop))
    if not fold.start and not len(later):
        return ticks, ages
    return np.delete(ticks, fold, 0), np.append(ages[: fold.start], later)


def chunks(rows: slice, channels: int) -> Iterator[slice]:
    """Cut some rows into pieces whose signs fit in the processor's cache."""
    size = max(64, min(4096, CHUNK_NUMBERS // channels))
    return (slice(x, min(x + size, rows.stop)) for x in range(rows.start, rows.stop, size))


def _pieces(recordings: Sequence[Recording], most: int, rate: float) -> list[tuple[int, slice]]:
    """Choose rows of the recordings that make about `most` ticks, in long pieces."""
    pieces = []
    for number, recording in enumerate(recordings):
        count, pace = len(recording.log.times), rate / recording.rate
        size = max(1, int(most / PIECES / pace))
        pieces += [(number, x, min(x + size, count), pace) for x in range(0, count, size)]
    order = np.random.default_rng(0).permutation(len(pieces))
    ticks = np.cumsum([(pieces[n][2] - pieces[n][1]) * pieces[n][3] for n in order])
    joined: list[tuple[int, slice]] = []
    for number, first, stop, _ in sorted(pieces[n] for n in order[: ticks.searchsorted(most) + 1]):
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


def _channels(data: NormalData) -> Channels:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty channels.
        means, spreads = np.nanmean(data.held, 0), np.nanstd(data.held, 0)
        ranges = np.nanquantile(data.held, [0.005, 0.995], 0)
    is_constant = ~(spreads > 1e-12 * np.abs(means))
    spreads = np.where(is_constant, 1e-3 * np.abs(np.nan_to_num(means)) + 1e-9, spreads)
    longest = np.stack([np.where(is_constant, np.inf, data.longest[0]), data.longest[1]])
    return Channels(np.stack([means, spreads]), ranges, longest)


def _signs_within(
    fold: slice, usual: Usual, signs: list[Sign], ticks: Numbers, edges: Ints
) -> Floats:
    found = []
    for start, stop in pairwise(edges.tolist()):
        first, stop = max(start, fold.start), min(stop, fold.stop)
        if first < stop:
            run, start = SignRun(usual, signs), max(start, first - WARM_UP)
            pieces = [run.push(ticks[x]) for x in chunks(slice(start, stop), ticks.shape[1])]
            found.append(np.concatenate(pieces)[first - start :])
    return np.concatenate(found)


def _is_known(data: NormalData) -> Mask:
    """Choose the ticks that the context's density learns from, so that others can test it."""
    if 0 < np.mean(data.is_unseen) < 0.5:
        return np.asarray(~data.is_unseen)
    return np.arange(len(data.held)) % (size := -(-len(data.held) // 2)) < 0.75 * size


def _fit_contrast(network: Network, data: NormalData, rng: np.random.Generator) -> Contrast | None:
    is_known, hop, frames = _is_known(data), network.series.hop, list[Sequence[torch.Tensor]]()
    if min(is_known.sum(), (~is_known).sum()) < MIN_FRAMES * hop:
        return None
    size = hop * contrasts.MAX_FRAMES // PIECES
    starts = [(x, run.stop) for run in data.runs for x in range(run.start, run.stop, size)]
    for number in rng.permutation(len(starts)):
        start, stop = starts[number]
        if is_known[start] and sum(len(x) for x, _ in frames) < contrasts.MAX_FRAMES:
            held = data.held[start : min(stop, start + size)]
            if found := NetworkRun(*network).push(held):
                kept = torch.tensor(is_known[start + hop - 1 :: hop][: len(found[0])].copy())
                frames.append((found[1][kept], found[2][kept]))
    if sum(len(contexts) for contexts, _ in frames) < MIN_FRAMES:
        return None
    contexts, latents = (torch.cat(x).nan_to_num() for x in zip(*frames, strict=True))
    return Contrast.fit(contexts, latents, rng)


def _network_signs(
    contrast: Contrast | None, network: Network, data: NormalData
) -> tuple[Numbers, Floats]:
    """Return the scaling of the measures on new data, and the signs of every tick.

    What was learned from looks more usual than new data does, so it gets a scaling of its own.
    """
    measures, is_known = np.full((len(data.held), 2), np.nan), _is_known(data)
    for run in data.runs if contrast else ():
        assert contrast
        measuring = ContrastRun(contrast, NetworkRun(*network), network.series.hop)
        for piece in chunks(run, 1):
            held = data.held[piece]
            measures[piece] = measuring.push(held, np.zeros(len(held), bool))
    for ticks in (is_known, ~is_known):
        values = measures[ticks & ~np.isnan(measures[:, 0])]
        low, middle, high = (
            np.quantile(values, [0.1, 0.5, 0.9], 0) if len(values) else np.full((3, 2), np.nan)
        )
        scaling = np.stack([middle, high - low + 1e-3])
        measures[ticks] = (measures[ticks] - scaling[0]) / scaling[1]
    signs = [contrasts.averaged(measures[run], RunningMeans()) for run in data.runs]
    return scaling, np.concatenate(signs)
