"""Gathering the evidence for a CPC model's verdict, and the scale of its surprise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from numpy.random import Generator

from ncekit.cpc.change import STRETCHED, check_series, check_sound, is_stretched_noise
from ncekit.cpc.encoder import CPCEncoder
from ncekit.cpc.network import Reach, SequenceObjective
from ncekit.cpc.plan import Plan
from ncekit.cpc.prediction import (
    Forecast,
    PredictionTargets,
    directions,
    information,
    linear_hits,
    most_hits,
)
from ncekit.cpc.verdict import CPCEvidence, PredictionVerdict, give_verdict
from ncekit.data import windows
from ncekit.data.cache import FrameCache, Stretches
from ncekit.data.recordings import Floats, Recording
from ncekit.data.sequence_modality import SequenceModality, Stretch
from ncekit.data.series.modality import Series
from ncekit.data.sound.modality import Sound
from ncekit.evaluation.maps import Map, make_map
from ncekit.monitoring.reference import ReferenceMonitor
from ncekit.nn.recurrent import Recurrent
from ncekit.outputs.run import Run
from ncekit.outputs.verdict import Check
from ncekit.training.hardware import seeded

JUDGED_FRAMES = 8192
LINEAR_FRAMES = 32_768
CHANGE_STRETCHES, CHANGE_FRAMES = 48, 200
STRETCHED_SAMPLES = 1 << 18
MAX_LINEAR_CHANNELS = 160
E = TypeVar("E", bound=CPCEncoder)


@dataclass(frozen=True)
class SplitData:
    """Recordings with their decoded frames, split into training and held-out stretches."""

    recordings: Sequence[Recording]
    cache: FrameCache
    training: Stretches
    held_out: Stretches


def assess(
    objective: SequenceObjective, plan: Plan, reach: Reach, run: Run, data: SplitData
) -> tuple[PredictionVerdict, Map | None]:
    """Judge held-out predictions against chance, position and a linear model. Map the contexts."""
    domain, rng = plan.domain, np.random.default_rng(0)
    overlap = domain.overlap + reach.behind + reach.ahead
    targets = PredictionTargets.of(plan.window, plan.horizon, overlap)

    def tiled(stretches: Stretches, frames: int) -> windows.Windows:
        places = windows.tile(stretches, max(16, frames // plan.window), plan.window, rng)
        return windows.load(data.cache, places, plan.window)

    def scaled(batch: windows.Windows) -> Floats:
        frames = torch.from_numpy(batch.frames).to(objective.network.mean.device)
        return objective.network.standardise(frames).cpu().numpy()

    def run_on(batch: windows.Windows) -> Forecast:
        return _forecast(objective, targets, batch, plan.batch_size)

    unseen, seen = tiled(data.held_out, JUDGED_FRAMES), tiled(data.training, JUDGED_FRAMES)
    known = tiled(data.training, min(LINEAR_FRAMES, LINEAR_FRAMES * 256 // domain.channels))
    recalled = run_on(seen)
    seen_hits, seen_means = targets.hits(recalled.scores(), seen.mask), _mean_contexts(recalled)
    del recalled
    forecast = run_on(unseen)
    past, future = scaled(known), scaled(unseen)
    if domain.channels > MAX_LINEAR_CHANNELS:
        rows = torch.from_numpy(past[known.mask])
        with seeded(0):
            axes = torch.pca_lowrank(rows, min(MAX_LINEAR_CHANNELS, len(rows)))[2].numpy()
        past, future = past @ axes, future @ axes
    linear = linear_hits(targets, past, known.mask, future, unseen.mask)
    nats, candidates = information(targets, forecast)

    # Position is all that is left to a context from another window, or to frames in random order.
    # The others start anywhere, since a rhythm may keep tiled windows in step.
    places = windows.draw(data.held_out, len(unseen.mask), plan.window, rng)
    others = windows.load(data.cache, places, plan.window)
    mismatched = replace(forecast, changing=run_on(others).changing)
    position = (
        targets.hits(x.scores(), unseen.mask).sum(1)
        for x in (mismatched, run_on(_shuffled(unseen, rng)))
    )

    frame = domain.frame_seconds
    evidence = CPCEvidence(
        questions=targets.targets(unseen.mask)[1].sum(1),
        hits=targets.hits(forecast.scores(), unseen.mask).sum(1),
        linear_hits=linear.sum(1),
        position_hits=most_hits(*position),
        chance_hits=targets.chance(unseen.mask).sum(1),
        seconds=targets.steps * frame,
        nats=nats,
        candidates=candidates,
        training_accuracy=float(seen_hits.sum() / max(targets.targets(seen.mask)[1].sum(), 1)),
        directions=min(directions(x[unseen.mask]) for x in (forecast.contexts, forecast.latents)),
        change=check_change(domain, data, rng),
        overlap_seconds=overlap * frame,
        sees_targets=overlap >= plan.horizon,
        run=run,
    )
    sides = np.repeat(["training", "unseen"], [len(seen.mask), len(unseen.mask)])
    means = np.concatenate([seen_means, _mean_contexts(forecast)])
    return give_verdict(evidence), make_map(means, sides)


def check_change(domain: SequenceModality, data: SplitData, rng: Generator) -> Check:
    """Check that the input changes in a way that could be learned, unlike steady noise."""
    frame = domain.frame_seconds

    def tiled(stretches: Stretches, most: int, frames: int) -> list[Stretch]:
        tiles = windows.tile(stretches, most, frames, rng)
        ends = zip(tiles.recording, tiles.start, tiles.start + tiles.length, strict=True)
        return [(data.recordings[n], start * frame, stop * frame) for n, start, stop in ends]

    frames = max(CHANGE_FRAMES, round(2 * domain.memory / frame))
    unseen = tiled(data.held_out, CHANGE_STRETCHES, frames)
    # A slow sensor has few readings in the held-out part, so this looks at the larger one.
    frames = int(min(data.training.length.max(), STRETCHED_SAMPLES // 16 // domain.frontend.hop))
    usual = domain.frontend.hop * np.minimum(data.training.length, frames).mean()
    long = tiled(data.training, min(512, int(STRETCHED_SAMPLES / usual)), frames)
    if isinstance(domain, Sound):
        clips = (np.concatenate([np.zeros((0, 1)), *domain.signal(x)[1]])[:, 0] for x in unseen)
        return check_sound(clips, domain.rate, domain.band)
    if not isinstance(domain, Series):
        return Check("change", "note", f"There is no check that {domain.NOUN} is more than noise.")
    check = check_series(map(domain.standardised, unseen))
    is_stretched = check.status == "pass" and is_stretched_noise(map(domain.standardised, long))
    return STRETCHED if is_stretched else check


@torch.no_grad()
def with_reference_monitor(encoder: E, data: SplitData) -> E:
    """Return the encoder with a monitor that is made from its training and held-out frames."""
    network, plan, rng = encoder.module, encoder.plan, np.random.default_rng(0)

    def runs(stretches: Stretches, frames: int, length: int) -> Iterator[torch.Tensor]:
        """Yield runs of `length` windows, or of one for a user's context, as in its training."""
        length = length if isinstance(network.context, Recurrent) else 1
        size = min(length * plan.window, int(stretches.length.max()))
        places = windows.tile(stretches, 1 + frames // size, size, rng)
        batch = windows.load(data.cache, places, max(size, plan.window))
        for row, count in zip(batch.frames, batch.places.length, strict=True):
            inputs = torch.from_numpy(row[None]).to(network.mean.device)
            yield torch.cat([network.standardise(inputs), *network(inputs)], 2)[0, :count]

    monitor = ReferenceMonitor(encoder.forecaster())
    monitor.calibrate(
        runs(data.training, 3 * JUDGED_FRAMES, 8), runs(data.held_out, JUDGED_FRAMES, 32)
    )
    return replace(encoder, monitor=monitor)


@torch.no_grad()
def _forecast(
    objective: SequenceObjective, targets: PredictionTargets, batch: windows.Windows, size: int
) -> Forecast:
    """Run the objective's predictions on windows, `size` of them at a time."""
    device = objective.network.mean.device
    anchors, steps = (torch.as_tensor(x, device=device) for x in (targets.anchors, targets.steps))
    parts = [
        [x.cpu().numpy() for x in objective.forecast(frames.to(device), anchors, steps)]
        for frames in torch.from_numpy(batch.frames).split(size)
    ]
    changing, steady, latents, contexts = map(np.concatenate, zip(*parts, strict=True))
    return Forecast(changing, steady, latents, contexts, batch.mask)


def _shuffled(batch: windows.Windows, rng: Generator) -> windows.Windows:
    """Put each window's frames in random order, and leave its padding at the end."""
    order = np.where(batch.mask, rng.random(batch.mask.shape), 1).argsort(1)
    return replace(batch, frames=np.take_along_axis(batch.frames, order[..., None], 1))


def _mean_contexts(forecast: Forecast) -> Floats:
    return np.asarray(forecast.contexts.mean(1, where=forecast.mask[..., None]))
