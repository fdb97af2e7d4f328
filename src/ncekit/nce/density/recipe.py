"""The recipe of a density: fit a noise distribution, and then learn the ratio to it by NCE."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from ncekit import processes
from ncekit.data.options import TableOptions
from ncekit.data.recordings import Numbers
from ncekit.data.tables import Table, numeric, read_table
from ncekit.errors import InputError, warn
from ncekit.nce.density import verdict as density
from ncekit.nce.density.bounds import find_bounds
from ncekit.nce.density.degenerate import DegenerateColumns, find_degenerate
from ncekit.nce.density.divergence import ModelSamples, divergence
from ncekit.nce.density.energy import Energy
from ncekit.nce.density.network import MAX_COLUMNS, DensitySpec, TrainedDensity
from ncekit.nce.density.ratio import Ratio, RatioObjective
from ncekit.nce.density.repeats import shuffled_positions
from ncekit.nce.density.settings import DensitySettings
from ncekit.nce.noise.base import Noise
from ncekit.nce.noise.flow import fit_flow
from ncekit.nce.noise.mixture import Mixture, fit_bag, fit_gaussian
from ncekit.nce.noise.warp import fit_warp
from ncekit.outputs import folder
from ncekit.progress import progress
from ncekit.training.gradient import Batch, GradientTask
from ncekit.training.loop import Budget
from ncekit.training.recipe import Recipe

MIN_ROWS, HELD_OUT_SHARE, MAX_HELD_OUT = 10, 0.15, 10_000
MEMBERS, ROWS_FOR_A_FLOW, NOISE_ROWS = 12, 10_000, 100_000
BATCH, LEARNING_RATE = 256, 1e-2
# Weight decay is a prior, worth this many rows.
PRIOR_ROWS = 500
MIN_STEPS, MAX_STEPS, PASSES = 300, 2000, 100
VALIDATION_ROWS, SHOWN_SAMPLES, QUANTILES = 4096, 5000, 1000


class DensityRecipe(Recipe[DensitySettings, TrainedDensity]):
    """Fits noise to a table's rows, and trains a network to tell the rows from that noise."""

    def read(self) -> None:
        self.table = table = read_table(self.data, options=TableOptions.of(self.settings))
        self.rows, self.columns, self.notes = _numeric_rows(self.settings, table)
        folder.check_storable(self.columns, table.header)
        self.bounds = find_bounds(self.settings.support, table, self.rows, self.columns)
        free = self.columns.free_part(self.rows)
        self.resolution = torch.tensor([x.step for x in self.columns.free], dtype=torch.float64)
        self.places = shuffled_positions(self.rows, self.rng)
        self.is_held_out = unseen = self.places < min(HELD_OUT_SHARE, MAX_HELD_OUT / len(free))
        self.training, self.held_out = (torch.from_numpy(free[x]) for x in (~unseen, unseen))
        self.batch_size = int(self.settings.batch_size or BATCH)

    def build_task(self) -> GradientTask:
        settings, training, held_out, rng = self.settings, self.training, self.held_out, self.rng
        self.sample = self._dequantise(training[rng.permutation(len(training))[:NOISE_ROWS]])
        warp = fit_warp(self.sample, settings.noise != "gaussian", rng)
        noise = _fit_noise(settings.noise, warp(self.sample), warp(self._dequantise(held_out)), rng)
        self.energy = Energy(warp, noise, Ratio(training.shape[1], int(settings.width)))
        self.energy.bounds = self.bounds

        def batch(rows: Tensor) -> Batch:
            contrast = noise.sample((len(rows) * settings.num_noise,))
            warped = warp(self._dequantise(rows))
            return [warped.float(), contrast.float(), self.energy.penalties(contrast)]

        shard = training[processes.current().rank :: processes.current().size]
        repeated = held_out.repeat(1 + VALIDATION_ROWS // len(held_out), 1)
        return GradientTask(
            RatioObjective(self.energy.ratio),
            lambda rng: batch(shard[rng.integers(len(shard), size=self.batch_size)]),
            [batch(part) for part in repeated.chunk(8)],
            **self.task_options(LEARNING_RATE, PRIOR_ROWS / (PRIOR_ROWS + len(training))),
        )

    def usual_budget(self) -> Budget:
        steps = PASSES * len(self.training) // (self.batch_size * processes.current().size)
        return Budget(min(max(steps, MIN_STEPS), MAX_STEPS))

    def data_identity(self) -> str:
        digest = hashlib.sha256(self.rows.tobytes()).hexdigest()[:8]
        return f"of {len(self.rows):,} rows (checksum {digest})"

    @torch.no_grad()
    def assess(self) -> TrainedDensity:
        energy, columns, table = self.energy.cpu().eval(), self.columns, self.table
        with progress("Normalising") as update:
            trained = self._evaluate()
            if not (helps := trained.gain().value > 0):
                energy.ratio.reset()
            final = trained if helps else self._evaluate()
            drawn, log_weights = energy.weighted_sample(SHOWN_SAMPLES, energy.envelope, update)
            # Resampled by their weights, which are mostly all equal.
            places = (torch.arange(SHOWN_SAMPLES) + 0.5) / SHOWN_SAMPLES
            picks = torch.searchsorted(log_weights.softmax(0).cumsum(0), places.double())
            samples = columns.whole(drawn[picks[torch.randperm(SHOWN_SAMPLES)]].numpy())
            noise = columns.whole(energy.warp.inverse(energy.noise.draw(SHOWN_SAMPLES)).numpy())
        distance = divergence(
            lambda rows: energy(torch.from_numpy(rows)).numpy(),
            ModelSamples(drawn.numpy(), log_weights.numpy()),
            self.sample.numpy(),
            self._dequantise(self.held_out).numpy(),
            final.clusters,
        )
        verdict = density.give_verdict(self.run, trained, final, distance, self.notes)
        mean, scale = self.sample.mean(0), self.sample.std(0)
        gaussian = fit_gaussian((self.sample - mean) / scale, 1e-6)
        baseline = gaussian((self.held_out - mean) / scale) - scale.log().sum()
        shown = map(columns.free_part, (self.rows[self.places.argsort()[:100_000]], samples, noise))
        metrics = density.DensityMetrics(
            *self.common_metrics(verdict),
            scores=density.mean_log_densities(final, baseline.numpy()),
            gain=trained.gain(),
            log_z=final.log_z,
            picture=density.make_plots(columns.free, *shown),
        )
        components = len(energy.noise.means) if isinstance(energy.noise, Mixture) else None
        width, where = int(self.settings.width), (self.settings.header_row, self.settings.sheet)
        layout = DensitySpec(columns, table.header, table.named, components, width, *where)
        count = min(len(self.held_out), QUANTILES)
        quantiles = np.quantile(final.model, (np.arange(count) + 0.5) / count, method="hazen")
        return TrainedDensity(layout, energy, quantiles, metrics)

    def describe(self) -> dict[str, str]:
        names, warped = [x.name for x in self.columns.free], self.settings.noise != "gaussian"
        return {
            "Model": f"a density of {len(names)} column{'s' * (len(names) > 1)}: "
            + ", ".join(names),
            "Noise": self.energy.noise.describe() + ", on unskewed columns" * warped,
            "Data": f"{len(self.table):,} rows: {len(self.training):,} to train, "
            f"{len(self.held_out):,} held out",
        }

    def _dequantise(self, rows: Tensor) -> Tensor:
        """Spread each rounded value uniformly over the interval that rounds to it."""
        return rows + self.resolution * (torch.rand_like(rows) - 0.5)

    def _evaluate(self) -> density.HeldOutFit:
        """Normalise the model, and score the held-out rows under it and under its noise."""
        energy, stride = self.energy, 1 + len(self.training) // VALIDATION_ROWS
        log_z = energy.normalise()
        # The noise gets the bounds too, so that knowing them isn't counted as NCE's work.
        inside = energy.penalties(energy.noise.draw(8 * VALIDATION_ROWS)).exp().mean().log()
        return density.HeldOutFit(
            model=energy(self.held_out).numpy(),
            noise=(energy.noise_alone(self.held_out) - inside).numpy(),
            clusters=self.places[self.is_held_out],
            training=float(energy(self.training[::stride]).mean()),
            log_z=log_z,
        )


def _numeric_rows(
    settings: DensitySettings, table: Table
) -> tuple[Numbers, DegenerateColumns, list[str]]:
    """Return the chosen columns' complete rows, which columns are degenerate, and notes on both."""
    wanted, ignored = map(numeric.split_names, (settings.columns, settings.ignore))
    reasons = numeric.choose_columns(table, wanted, ignored)
    names = [name for name, why in reasons.items() if not why]
    if not 1 <= len(names) <= MAX_COLUMNS:
        raise InputError(
            f"{table.name}: a density takes 1 to {MAX_COLUMNS} columns, not {len(names):,}. "
            "Choose them with --columns."
        )
    least = max(MIN_ROWS, 2 * len(names))
    rows = numeric.complete_rows(table.name, numeric.matrix(table, names), names, least)
    columns = find_degenerate(rows, names)
    if not columns.free:
        raise InputError(f"{table.name}: every column is constant, so there is nothing to model.")
    for note in columns.notes():
        warn(note)
    left_out = ", ".join(f"{name} ({why})" for name, why in reasons.items() if why)
    return rows, columns, [f"Left out: {left_out}."] * bool(left_out) + columns.notes()


def _fit_noise(kind: str, rows: Tensor, held_out: Tensor, rng: np.random.Generator) -> Noise:
    """Fit noise of that kind. For "auto", keep the one that scores the held-out rows best."""
    if kind == "gaussian":
        return fit_gaussian(rows, 1e-7)
    candidates: list[Noise] = [] if kind == "flow" else [fit_bag(rows, MEMBERS, rng)]
    if kind == "flow" or (kind == "auto" and len(rows) >= ROWS_FOR_A_FLOW):
        candidates.append(fit_flow(rows, rng))
    with torch.no_grad():
        return max(candidates, key=lambda noise: float(noise.log_prob(held_out).mean()))
