"""A fit on images by any method, from files to a trained network and its verdict."""

import copy
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ncekit import processes
from ncekit.data.images import cache as images
from ncekit.data.images import sources
from ncekit.data.recordings import Ints, Skips
from ncekit.errors import InputError
from ncekit.evaluation.images import ImageMetrics
from ncekit.methods.images import assessment
from ncekit.methods.images.encoder import Layout, TrainedImageEncoder, as_tensor, embedded
from ncekit.nn.images.network import GridNetwork
from ncekit.nn.images.objective import ImageObjective
from ncekit.settings.cpc import CPCSettings
from ncekit.settings.images import ViewSettings
from ncekit.training.checkpoint import Checkpoint
from ncekit.training.gradient import GradientTask
from ncekit.training.hardware import choose_device, choose_precision, describe, seeded
from ncekit.training.loop import Budget, train
from ncekit.training.orthogonal import OrthogonalTask

WIDTH, SIZES = 256, (32, 64)
LEARNING_RATE, OWN_RATE, MATRIX_RATE, WEIGHT_DECAY = 3e-3, 2e-4, 6, 0.05
PASSES, MIN_STEPS, MAX_STEPS = 40, 300, 2000
# A budget this long would outlast what the usual width can learn, and gets twice that.
LONG_MINUTES = 15
MIN_IMAGES, HELD_OUT = 8, (32, 512)
SAMPLE_PIXELS, STEP_PIXELS, HELD_PIXELS = 1 << 20, 1 << 20, 1 << 22
# For each minute of the budget, the images and the bytes of files that are read.
READ_IMAGES, READ_BYTES, STEPS_A_MINUTE = 30_000, 1e9, 700


def fit(
    method: type[ImageObjective],
    settings: ViewSettings | CPCSettings,
    encoder: nn.Module | None,
    data: Any,
    checkpoint: Path | None,
    resume: bool,
) -> TrainedImageEncoder:
    device, skips = choose_device(settings.device), Skips(settings.strict)
    precision, seed = choose_precision(settings.precision, device), int(settings.seed)
    found = sources.find(data, skips)
    minutes = max(1, settings.minutes or (settings.steps or MAX_STEPS) / STEPS_A_MINUTE)
    plan = _layout(method, settings, encoder, found, minutes)
    pictures = images.sample(found, plan.size, READ_IMAGES * minutes, READ_BYTES * minutes)
    with images.cached(pictures, plan.size, skips) as cache, seeded(seed) as rng:
        training, held_out = _split(len(cache), rng)
        usual = min(method.BATCH_SIZE, max(8, STEP_PIXELS // plan.size**2))
        rows = min(int(settings.batch_size or usual), len(training))

        def batches(numbers: Ints) -> list[Tensor]:
            parts = np.array_split(numbers, max(1, len(numbers) // rows))
            return [as_tensor(cache.read(part)) for part in parts]

        network, sample = plan.build(encoder), training[: max(8, SAMPLE_PIXELS // plan.size**2)]
        maps = network.meet(as_tensor(cache.read(sample)))
        network.settle(batches(sample), everywhere=False)
        network.load_state_dict(processes.current().broadcast(network.state_dict()))
        untrained = copy.deepcopy(network).to(device)
        objective = method(network, maps, settings, len(training))

        # Muon's long strides would wipe out what a user's encoder already knows.
        stepping: Any = (
            partial(OrthogonalTask, matrix_rate=MATRIX_RATE) if plan.width else GradientTask
        )
        unseen = batches(held_out[: max(HELD_OUT[0], HELD_PIXELS // plan.size**2)])
        task = stepping(
            objective,
            lambda rng: [as_tensor(cache.read(rng.choice(training, rows, replace=False)))],
            [[batch] for batch in unseen],
            learning_rate=float(
                settings.learning_rate or (LEARNING_RATE if plan.width else OWN_RATE)
            ),
            weight_decay=WEIGHT_DECAY,
            seed=seed,
            device=device,
            precision=precision,
        )
        planned = min(max(math.ceil(PASSES * len(training) / rows), MIN_STEPS), MAX_STEPS)
        known = Checkpoint.at(checkpoint, settings, f"of {len(cache):,} images ({cache.digest})")
        run = train(task, Budget.of(settings, Budget(planned)), known, resume)
        game = assessment.game(objective.eval(), unseen)
        network.settle(batches(sample), everywhere=not network.own)
        verdict = assessment.verdict(network, untrained, run, game, batches(sample), unseen)
        near = assessment.neighbours([network, untrained], cache, training, held_out)

    notes = {
        f"sampled {len(pictures):,}": len(pictures) < len(found),
        f"{len(skips.paths):,} skipped": skips.paths,
        f"{cache.copies:,} copies left out": cache.copies,
        f"held out {len(held_out):,}, and made {run.steps * rows / len(training):.3g} passes "
        "over the rest": True,
    }
    mine = ", with the user's encoder" * network.own
    parameters = sum(p.numel() for p in network.parameters())
    about = {
        "Model": f"{method.TITLE}{mine}; {parameters:,} parameters",
        "Input": f"{plan.size} by {plan.size} pixels; flips: {settings.flips}; "
        f"colour changes: {settings.colour:g}",
        "Features": f"{embedded(network, unseen[0][:1]).shape[1]:,} for an image",
        "Data": "; ".join([f"{len(found):,} images", *(x for x, holds in notes.items() if holds)]),
    }
    metrics = ImageMetrics(about, run, describe(device, precision), verdict, skips.paths, near)
    return TrainedImageEncoder(metrics, plan, network, untrained)


def _layout(
    method: type[ImageObjective],
    settings: ViewSettings | CPCSettings,
    encoder: nn.Module | None,
    pictures: list[sources.Picture],
    minutes: float,
) -> Layout:
    size = int(settings.size or SIZES[sources.usual_side(pictures) > sum(SIZES) / 2])
    if size % 8:
        raise InputError(f"size must be a multiple of 8, such as {size // 8 * 8}, not {size}.")
    if encoder is not None and settings.width:
        raise InputError("width is for the built-in encoder. With your own, drop it.")
    width = int(settings.width or WIDTH * (2 if minutes >= LONG_MINUTES else 1))
    return Layout(method.NETWORK is GridNetwork, size, width if encoder is None else None)


def _split(count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Training and held-out images, each in random order."""
    if count < MIN_IMAGES:
        raise InputError(
            f"There {'is 1 distinct image' if count == 1 else f'are {count} distinct images'}, too "
            "few to both train on and hold out. Give more: a thousand is a sensible least."
        )
    order, held = rng.permutation(count), min(count // 4, np.clip(count // 10, *HELD_OUT))
    return order[held:], order[:held]
