"""Gathering the evidence for a CPC model's verdict, and the scale of its surprise."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ncekit.data import windows
from ncekit.data.cache import Cache, Stretches
from ncekit.data.recordings import Floats, Recording
from ncekit.evaluation.checks import Check
from ncekit.evaluation.maps import Map, make_map
from ncekit.evaluation.prediction import (
    Forecast,
    PredictionTargets,
    directions,
    information,
    linear_hits,
)
from ncekit.evaluation.stretching import STRETCHED
from ncekit.evaluation.verdict import Evidence, PredictionVerdict, judge
from ncekit.methods.cpc.plan import Plan
from ncekit.modalities.sequences import SequenceModality, Stretch
from ncekit.nn.contexts import Recurrent
from ncekit.nn.network import Reach, SequenceObjective
from ncekit.nn.surprise import Surprise
from ncekit.training.hardware import seeded
from ncekit.training.record import Run

JUDGED_FRAMES = 8192
LINEAR_FRAMES = 32_768
CHANGE_STRETCHES, CHANGE_FRAMES = 48, 200
STRETCHED_SAMPLES = 1 << 18
MAX_LINEAR_CHANNELS = 160


def assess(
    objective: SequenceObjective,
    plan: Plan,
    reach: Reach,
    run: Run,
    recordings: Sequence[Recording],
    cache: Cache,
    training: Stretches,
    held_out: Stretches,
) -> tuple[PredictionVerdict, Map | None]:
    domain, rng = plan.domain, np.random.default_rng(0)
    overlap = domain.overlap + reach.behind + reach.ahead
    quiz = PredictionTargets.of(plan.window, plan.horizon, overlap)

    def tiled(stretches: Stretches, frames: int) -> windows.Windows:
        places = windows.tile(stretches, max(16, frames // plan.window), plan.window, rng)
        return windows.load(cache, places, plan.window)

    def scaled(batch: windows.Windows) -> Floats:
        frames = torch.from_numpy(batch.frames).to(objective.network.mean.device)
        return objective.network.standardise(frames).cpu().numpy()

    unseen, seen = tiled(held_out, JUDGED_FRAMES), tiled(training, JUDGED_FRAMES)
    known = tiled(training, min(LINEAR_FRAMES, LINEAR_FRAMES * 256 // domain.channels))
    recalled = _forecast(objective, quiz, seen, plan.batch_size)
    seen_hits, seen_means = quiz.hits(recalled.scores(), seen.mask), _means(recalled)
    del recalled
    forecast = _forecast(objective, quiz, unseen, plan.batch_size)
    past, future = scaled(known), scaled(unseen)
    if domain.channels > MAX_LINEAR_CHANNELS:
        rows = torch.from_numpy(past[known.mask])
        with seeded(0):
            axes = torch.pca_lowrank(rows, min(MAX_LINEAR_CHANNELS, len(rows)))[2].numpy()
        past, future = past @ axes, future @ axes
    linear = linear_hits(quiz, past, known.mask, future, unseen.mask)
    nats, candidates = information(quiz, forecast, rng)

    frame = domain.frame_seconds
    evidence = Evidence(
        questions=quiz.targets(unseen.mask)[1].sum(1),
        hits=quiz.hits(forecast.scores(), unseen.mask).sum(1),
        linear_hits=linear.sum(1),
        chance_hits=quiz.chance(unseen.mask).sum(1),
        seconds=quiz.steps * frame,
        nats=nats,
        candidates=candidates,
        training_accuracy=float(seen_hits.sum() / max(quiz.targets(seen.mask)[1].sum(), 1)),
        directions=min(directions(x[unseen.mask]) for x in (forecast.contexts, forecast.latents)),
        change=_change(domain, recordings, training, held_out, rng),
        overlap_seconds=overlap * frame,
        sees_targets=overlap >= plan.horizon,
        run=run,
    )
    sides = np.repeat(["training", "unseen"], [len(seen.mask), len(unseen.mask)])
    return judge(evidence), make_map(np.concatenate([seen_means, _means(forecast)]), sides)


def _change(
    domain: SequenceModality,
    recordings: Sequence[Recording],
    training: Stretches,
    held_out: Stretches,
    rng: np.random.Generator,
) -> Check:
    """Whether the input holds anything to learn."""
    frame = domain.frame_seconds

    def tiled(stretches: Stretches, most: int, frames: int) -> list[Stretch]:
        tiles = windows.tile(stretches, most, frames, rng)
        ends = zip(tiles.recording, tiles.start, tiles.start + tiles.length, strict=True)
        return [(recordings[n], start * frame, stop * frame) for n, start, stop in ends]

    frames = max(CHANGE_FRAMES, round(2 * domain.defaults.memory / frame))
    check = domain.change(tiled(held_out, CHANGE_STRETCHES, frames))
    # A slow sensor has few readings in the held-out part, so this looks at the larger one.
    frames = int(min(training.length.max(), STRETCHED_SAMPLES // 16 // domain.frontend.hop))
    usual = domain.frontend.hop * np.minimum(training.length, frames).mean()
    long = tiled(training, min(512, int(STRETCHED_SAMPLES / usual)), frames)
    return STRETCHED if check.status == "pass" and domain.is_stretched_noise(long) else check


@torch.no_grad()
def calibrate(
    objective: SequenceObjective,
    plan: Plan,
    reach: Reach,
    cache: Cache,
    training: Stretches,
    held_out: Stretches,
) -> Surprise:
    network, rng = objective.network, np.random.default_rng(0)

    def runs(stretches: Stretches, frames: int, length: int) -> Iterator[torch.Tensor]:
        """Each of `length` windows. A user's context has met nothing longer than one."""
        length = length if isinstance(network.context, Recurrent) else 1
        size = min(length * plan.window, int(stretches.length.max()))
        batch = windows.load(
            cache, windows.tile(stretches, 1 + frames // size, size, rng), max(size, plan.window)
        )
        for row, count in zip(batch.frames, batch.places.length, strict=True):
            inputs = torch.from_numpy(row[None]).to(network.mean.device)
            yield torch.cat([network.standardise(inputs), *network(inputs)], 2)[0, :count]

    surprise = Surprise(objective, plan.window, plan.domain.overlap + reach.behind)
    surprise.to(network.mean.device)
    surprise.calibrate(
        objective, runs(training, 3 * JUDGED_FRAMES, 8), runs(held_out, JUDGED_FRAMES, 32)
    )
    return surprise


@torch.no_grad()
def _forecast(
    objective: SequenceObjective, quiz: PredictionTargets, batch: windows.Windows, size: int
) -> Forecast:
    device = objective.network.mean.device
    anchors, steps = (torch.as_tensor(x, device=device) for x in (quiz.anchors, quiz.steps))
    parts = [
        [x.cpu().numpy() for x in objective.forecast(frames.to(device), anchors, steps)]
        for frames in torch.from_numpy(batch.frames).split(size)
    ]
    changing, steady, latents, contexts = map(np.concatenate, zip(*parts, strict=True))
    return Forecast(changing, steady, latents, contexts, batch.mask)


def _means(forecast: Forecast) -> Floats:
    return np.asarray(forecast.contexts.mean(1, where=forecast.mask[..., None]))
