"""A density's fit: the noise, then NCE on top of it, then the evidence."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ncekit import folder, processes
from ncekit.data.degenerate import DegenerateColumns, find_degenerate
from ncekit.data.recordings import Numbers
from ncekit.data.repeats import places
from ncekit.data.tables import Table, numeric
from ncekit.errors import InputError, warn
from ncekit.evaluation import density
from ncekit.methods.density.bounds import find_bounds
from ncekit.methods.density.energy import Energy
from ncekit.methods.density.network import MAX_COLUMNS, Layout, TrainedDensity
from ncekit.nn.ratio import Ratio, RatioObjective
from ncekit.noise.base import Noise
from ncekit.noise.flow import fit_flow
from ncekit.noise.mixing import fit_bag, fit_gaussian
from ncekit.noise.mixture import Mixture
from ncekit.noise.warp import fit_warp
from ncekit.progress import progress
from ncekit.settings.density import DensitySettings
from ncekit.training.checkpoint import Checkpoint
from ncekit.training.gradient import Batch, GradientTask
from ncekit.training.hardware import choose_device, choose_precision, describe, seeded
from ncekit.training.loop import Budget, train

MIN_ROWS, HELD_OUT_SHARE, MAX_HELD_OUT = 10, 0.15, 10_000
MEMBERS, ROWS_FOR_A_FLOW, NOISE_ROWS = 12, 10_000, 100_000
BATCH, LEARNING_RATE = 256, 1e-2
# Weight decay is a prior, worth this many rows.
PRIOR_ROWS = 500
MIN_STEPS, MAX_STEPS, PASSES = 300, 2000, 100
VALIDATION_ROWS, SHOWN_SAMPLES, QUANTILES = 4096, 5000, 1000


def fit(
    settings: DensitySettings, table: Table, checkpoint: Path | None, resume: bool
) -> TrainedDensity:
    device = choose_device(settings.device)
    precision = choose_precision(settings.precision, device)
    rows, quirks, left_out = _read(settings, table)
    folder.check_storable(quirks, table.header)
    bounds = find_bounds(settings.support, table, rows, quirks)
    free = torch.from_numpy(quirks.free_part(rows))
    steps = free.new_tensor([column.step for column in quirks.free])

    def spread(rows: Tensor) -> Tensor:
        return rows + steps * (torch.rand_like(rows) - 0.5)

    with seeded(int(settings.seed)) as rng:
        where = places(rows, rng)
        unseen = where < min(HELD_OUT_SHARE, MAX_HELD_OUT / len(rows))
        training, held_out = free[np.flatnonzero(~unseen)], free[np.flatnonzero(unseen)]
        sample = spread(training[rng.permutation(len(training))[:NOISE_ROWS]])
        warp = fit_warp(sample, settings.noise != "gaussian", rng)
        noise = _noise(settings.noise, warp(sample), warp(spread(held_out)), rng)
        energy = Energy(warp, noise, Ratio(len(steps), int(settings.width)))
        energy.bounds = bounds

        def batch(rows: Tensor) -> Batch:
            contrast = noise.sample((len(rows) * settings.num_noise,))
            return [warp(spread(rows)).float(), contrast.float(), energy.penalties(contrast)]

        size, copies = int(settings.batch_size or BATCH), 1 + VALIDATION_ROWS // len(held_out)
        own = training[processes.current().rank :: processes.current().size]
        task = GradientTask(
            RatioObjective(energy.ratio),
            lambda rng: batch(own[rng.integers(len(own), size=size)]),
            [batch(part) for part in held_out.repeat(copies, 1).chunk(8)],
            learning_rate=float(settings.learning_rate or LEARNING_RATE),
            weight_decay=PRIOR_ROWS / (PRIOR_ROWS + len(training)),
            seed=int(settings.seed),
            device=device,
            precision=precision,
        )
        planned = min(
            max(PASSES * len(training) // (size * processes.current().size), MIN_STEPS), MAX_STEPS
        )
        budget = Budget.of(settings, Budget(planned))
        digest = hashlib.sha256(rows.tobytes()).hexdigest()[:8]
        known = Checkpoint.at(checkpoint, settings, f"of {len(rows):,} rows (checksum {digest})")
        run = train(task, budget, known, resume)

        energy.cpu().eval()
        with torch.no_grad(), progress("Normalising") as update:
            tried = _trial(energy, training, held_out, where[unseen])
            if not (kept := tried.gain().value > 0):
                energy.ratio.silence()
            final = tried if kept else _trial(energy, training, held_out, where[unseen])
            samples = quirks.whole(energy.sample(SHOWN_SAMPLES, update)[0].numpy())
            alone = quirks.whole(warp.inverse(noise.draw(SHOWN_SAMPLES)).numpy())
            gaussian = fit_gaussian((sample - sample.mean(0)) / sample.std(0), 1e-6)
            plain = (
                gaussian((held_out - sample.mean(0)) / sample.std(0)) - sample.std(0).log().sum()
            )

    shown = (quirks.free_part(x) for x in (rows[where.argsort()[:100_000]], samples, alone))
    metrics = density.DensityMetrics(
        about={
            "Model": f"a density of {len(steps)} column{'s' * (len(steps) > 1)}: "
            + ", ".join(column.name for column in quirks.free),
            "Noise": noise.describe() + (", on unskewed columns" * (settings.noise != "gaussian")),
            "Data": f"{len(table):,} rows: {len(training):,} to train, {len(held_out):,} held out",
        },
        run=run,
        hardware=describe(device, precision),
        verdict=density.judge(run, tried, final, left_out + quirks.notes()),
        skipped=[],
        scores=density.scores(final, plain.numpy()),
        gain=final.gain() if kept else tried.gain(),
        log_z=final.log_z,
        picture=density.picture(quirks.free, *shown),
    )
    components = len(noise.means) if isinstance(noise, Mixture) else None
    layout = Layout(
        quirks,
        table.header,
        table.named,
        components,
        int(settings.width),
        settings.header_row,
        settings.sheet,
    )
    count = min(len(held_out), QUANTILES)
    quantiles = np.quantile(final.model, (np.arange(count) + 0.5) / count, method="hazen")
    return TrainedDensity(layout, energy, quantiles, metrics)


def _read(settings: DensitySettings, table: Table) -> tuple[Numbers, DegenerateColumns, list[str]]:
    reasons = numeric.choose(table, numeric.names(settings.columns), numeric.names(settings.ignore))
    names = [name for name, why in reasons.items() if not why]
    if not 1 <= len(names) <= MAX_COLUMNS:
        raise InputError(
            f"{table.name}: a density takes 1 to {MAX_COLUMNS} columns, not {len(names):,}. "
            "Choose them with --columns."
        )
    least = max(MIN_ROWS, 2 * len(names))
    rows = numeric.complete(table.name, numeric.matrix(table, names), names, least)
    quirks = find_degenerate(rows, names)
    if not quirks.free:
        raise InputError(f"{table.name}: every column is constant, so there is nothing to model.")
    for note in quirks.notes():
        warn(note)
    left_out = [f"{name} ({why})" for name, why in reasons.items() if why]
    return rows, quirks, [f"Left out: {', '.join(left_out)}."] if left_out else []


def _noise(kind: str, rows: Tensor, held_out: Tensor, rng: np.random.Generator) -> Noise:
    if kind == "gaussian":
        return fit_gaussian(rows, 1e-7)
    candidates: list[Noise] = [] if kind == "flow" else [fit_bag(rows, MEMBERS, rng)]
    if kind == "flow" or (kind == "auto" and len(rows) >= ROWS_FOR_A_FLOW):
        candidates.append(fit_flow(rows, rng))
    with torch.no_grad():
        return max(candidates, key=lambda noise: float(noise.log_prob(held_out).mean()))


def _trial(energy: Energy, training: Tensor, held_out: Tensor, copies: Numbers) -> density.Trial:
    log_z, efficiency = energy.normalise()
    # The noise gets the bounds too, so that knowing them isn't counted as NCE's work.
    inside = energy.penalties(energy.noise.draw(8 * VALIDATION_ROWS)).exp().mean().log()
    return density.Trial(
        model=energy(held_out).numpy(),
        noise=(energy.noise_alone(held_out) - inside).numpy(),
        clusters=copies,
        training=float(energy(training[:: 1 + len(training) // VALIDATION_ROWS]).mean()),
        log_z=log_z,
        efficiency=efficiency,
    )
