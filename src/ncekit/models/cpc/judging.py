"""Gathering the evidence for a CPC model's verdict."""

from collections.abc import Sequence

import numpy as np
import torch

from ncekit.data import windows
from ncekit.data.cache import Cache, Stretches
from ncekit.data.recordings import Floats, Recording
from ncekit.evaluation.maps import Map, make_map
from ncekit.evaluation.prediction import Forecast, Quiz, directions, information, linear_hits
from ncekit.evaluation.verdict import Evidence, PredictionVerdict, judge
from ncekit.models.cpc.plan import Plan
from ncekit.nn.network import Reach, SequenceObjective
from ncekit.training.record import Run

JUDGED_FRAMES = 8192
LINEAR_FRAMES = 32_768
CHANGE_STRETCHES, CHANGE_SECONDS = 48, 4.0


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
    domain, rng = plan.domain(), np.random.default_rng(0)
    overlap = domain.overlap + reach.behind + reach.ahead
    quiz = Quiz.of(plan.window, plan.horizon, overlap)

    def tiled(stretches: Stretches, frames: int) -> windows.Windows:
        places = windows.tile(stretches, max(16, frames // plan.window), plan.window, rng)
        return windows.load(cache, places, plan.window)

    def scaled(frames: Floats) -> Floats:
        network = objective.network
        return np.asarray((frames - network.mean.cpu().numpy()) / network.scale.cpu().numpy())

    unseen, seen = tiled(held_out, JUDGED_FRAMES), tiled(training, JUDGED_FRAMES)
    known = tiled(training, LINEAR_FRAMES)
    recalled = _forecast(objective, quiz, seen, plan.batch_size)
    seen_hits, seen_means = quiz.hits(recalled.scores(), seen.mask), _means(recalled)
    del recalled
    forecast = _forecast(objective, quiz, unseen, plan.batch_size)
    linear = linear_hits(quiz, scaled(known.frames), known.mask, scaled(unseen.frames), unseen.mask)
    nats, candidates = information(quiz, forecast, rng)

    frame = domain.frame_seconds
    long = windows.tile(held_out, CHANGE_STRETCHES, round(CHANGE_SECONDS / frame), rng)
    stretches = zip(
        long.recording, long.start * frame, (long.start + long.length) * frame, strict=True
    )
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
        change_db=domain.change([(recordings[n], start, stop) for n, start, stop in stretches]),
        overlap_seconds=overlap * frame,
        sees_targets=overlap >= plan.horizon,
        run=run,
    )
    sides = np.repeat(["training", "unseen"], [len(seen.mask), len(unseen.mask)])
    return judge(evidence), make_map(np.concatenate([seen_means, _means(forecast)]), sides)


@torch.no_grad()
def _forecast(
    objective: SequenceObjective, quiz: Quiz, batch: windows.Windows, size: int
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
