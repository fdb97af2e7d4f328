"""A CPC fit, from recordings to a trained network and its verdict."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from ncekit import processes
from ncekit.data import copies, windows
from ncekit.data.cache import Cache, Stretches, cached
from ncekit.data.recordings import Floats, Ints, Recording, Skips
from ncekit.errors import InputError
from ncekit.evaluation.cpc import CPCMetrics
from ncekit.evaluation.metrics import duration
from ncekit.methods.cpc.assessment import assess, calibrate
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.methods.cpc.plan import Modules, Plan, build, make_budget, make_plan, seconds_to_read
from ncekit.modalities.sequences import SequenceModality
from ncekit.nn.network import SequenceObjective, measure_reach
from ncekit.settings.cpc import CPCSettings
from ncekit.training.checkpoint import CONTENT, Checkpoint
from ncekit.training.gradient import Batch, GradientTask
from ncekit.training.hardware import choose_device, choose_precision, describe, seeded
from ncekit.training.loop import train

VALIDATION_FRAMES = 4096
SCALING_FRAMES = 32_768
SAME_RECORDING = 4


def fit(
    kind: type[SequenceModality],
    settings: CPCSettings,
    own: Modules,
    data: Any,
    checkpoint: Path | None,
    resume: bool,
) -> CPCEncoder:
    device = choose_device(settings.device)
    precision = choose_precision(settings.precision, device)
    domain, recordings = kind.from_data(settings, data, skips := Skips(settings.strict))
    if len(set(processes.current().all_gather(tuple(x.seconds for x in recordings)))) > 1:
        raise InputError("The processes found different recordings. Give every machine the same.")
    plan, seed = make_plan(settings, domain, recordings), int(settings.seed)
    with seeded(seed) as rng:
        objective = build(plan, own)
    network = objective.network
    reach = measure_reach(copy.deepcopy(network), plan.window)

    with cached(domain, recordings, seconds_to_read(settings, plan), skips) as cache:
        met = np.unique(np.concatenate(processes.current().all_gather(cache.stretches.recording)))
        training, held_out = _hold_out(cache.stretches, recordings, met, plan.window, rng)
        if not (len(training) and len(held_out)):
            raise InputError(
                "There is too little input to both train on and hold out. "
                f"Give more: {duration(3000 * domain.frame_seconds)} in all is a sensible least."
            )
        places = windows.draw(training, 1 + SCALING_FRAMES // plan.window, plan.window, rng)
        sample = windows.load(cache, places, plan.window)
        mean, scale = processes.current().broadcast(domain.scaling(sample.frames[sample.mask]))
        network.mean.copy_(torch.from_numpy(mean))
        network.scale.copy_(torch.from_numpy(scale))
        untrained = copy.deepcopy(network).eval()

        batches = max(1, VALIDATION_FRAMES // (plan.batch_size * plan.window))
        task = GradientTask(
            objective,
            lambda rng: _batch(cache, training, plan, domain.pace, rng),
            [_batch(cache, held_out, plan, (0.0, 1), rng) for _ in range(batches)],
            learning_rate=plan.learning_rate,
            seed=seed,
            device=device,
            precision=precision,
            weight_decay=domain.defaults.weight_decay,
        )
        frames = np.array(
            processes.current().all_gather([x.length.sum() for x in (training, held_out)])
        )
        budget = make_budget(settings, plan, int(frames[:, 0].mean()))
        lengths = np.concatenate(processes.current().all_gather(cache.stretches.length))
        digest = hashlib.sha256(lengths.tobytes()).hexdigest()[:8]
        level = np.abs(sample.frames[sample.mask]).mean(dtype=float)
        sizes = msgspec.json.decode(msgspec.json.encode(plan))
        identity = (
            sizes.pop("domain")
            | sizes
            | {
                "data": f"of {len(recordings):,} recordings (lengths {digest}, level {level:.4g})",
                CONTENT: _sketch((sample.frames[:16][sample.mask[:16]] - mean) / scale),
                "seed": seed,
                "steps": budget.steps and int(budget.steps),
                "minutes": settings.minutes and float(settings.minutes),
            }
        )
        run = train(task, budget, Checkpoint(checkpoint, identity) if checkpoint else None, resume)
        verdict, chart = assess(
            objective.eval(), plan, reach, run, recordings, cache, training, held_out
        )
        surprise = calibrate(objective, plan, reach, cache, training, held_out)

    readable = [recording for recording in recordings if recording.name not in skips.causes]
    whole = sum(stop - start for x in readable for start, stop in domain.runs(x))
    read = float(lengths.sum()) * domain.frame_seconds
    coverage = skips.share * (1.0 if read > 0.95 * whole else read / whole)
    used, kept = (duration(count * domain.frame_seconds) for count in frames.sum(0))
    by = "time" if np.isin(held_out.recording, training.recording).any() else "recording"
    about = _about(plan, own, objective) | {
        "Data": f"{len(readable):,} recording{'s' * (len(readable) != 1)}, "
        + duration(sum(recording.seconds for recording in readable))
        + (f"; {len(skips.paths):,} skipped" if skips.paths else "")
        + (
            f"; sampled {100 * coverage:.2g}% of the input, from {len(met):,} recordings"
            * (coverage < 1)
        )
        + f"; trained on {used}, and held out {kept} by {by}"
    }
    hardware = describe(device, precision)
    metrics = CPCMetrics(about, run, hardware, verdict, skips.paths, chart, coverage=coverage)
    return CPCEncoder(plan, own, reach, objective, untrained.to(device), surprise, metrics)


def _hold_out(
    stretches: Stretches,
    recordings: Sequence[Recording],
    met: Ints,
    window: int,
    rng: np.random.Generator,
) -> tuple[Stretches, Stretches]:
    """Training and held-out parts, with the copies among the `met` recordings counted as one."""
    found = met[copies.find_and_report([recordings[n] for n in met])]
    merged = replace(stretches, recording=found[met.searchsorted(stretches.recording)])
    training, held_out = windows.hold_out(windows.usable(merged), window, rng)
    # One process may hold out a recording whose copy was dealt to another.
    unseen = processes.current().all_gather(np.setdiff1d(held_out.recording, training.recording))
    leaks = np.isin(training.recording, np.intersect1d(np.concatenate(unseen), found[found != met]))
    return training if leaks.all() else training.take(np.flatnonzero(~leaks)), held_out


def _sketch(frames: Floats) -> str:
    """A number that tells data apart and, unlike a hash, survives another machine's rounding."""
    return f"{np.sum(frames * np.random.default_rng(0).standard_normal(frames.shape)):.3g}"


def _batch(
    cache: Cache,
    stretches: Stretches,
    plan: Plan,
    pace: tuple[float, int],
    rng: np.random.Generator,
) -> Batch:
    together = SAME_RECORDING if plan.negatives_from == "recording" else 1
    paces = np.exp(pace[0] * rng.uniform(-1, 1, plan.batch_size))
    lengths = np.ceil(plan.window * paces).astype(np.int64)
    places = windows.draw(stretches, plan.batch_size, lengths, rng, together)
    batch = windows.at_pace(windows.load(cache, places, lengths.max()), paces, plan.window, pace[1])
    return [torch.from_numpy(x) for x in (batch.frames, batch.mask, places.recording)]


def _about(plan: Plan, own: Modules, objective: SequenceObjective) -> dict[str, str]:
    loss, frame = objective.loss, plan.domain.frame_seconds
    parameters = sum(p.numel() for p in objective.network.parameters())
    mine = f", with the user's {' and '.join(own.names())}" if own.names() else ""
    noise = f", {plan.num_noise} for each prediction" if plan.num_noise else ""
    return {
        "Model": f"CPC on {plan.domain.title()}{mine}; {parameters:,} parameters",
        **plan.domain.describe(),
        "Features": f"{loss.context_width} for a frame ({loss.latent_width} with z), "
        "and twice that for an item or window",
        "Task": f"predict {duration(plan.horizon * frame)} ahead in windows of "
        f"{duration(plan.window * frame)}; negatives: {plan.negatives_from}{noise}",
    }
