"""Densities: the reference experiment, `Density` on its data and on wine, and its verdicts."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import torch
from common import budget, header, parser, row, size, some, timed
from scale import cost
from sklearn.mixture import GaussianMixture

import ncekit
from ncekit.nce import reference

SEEDS, TEST_SHARE = size(5, 1), 0.2


def span(values: object, form: str) -> str:
    return f"{min(values):{form}} to {max(values):{form}}"


def two_bumps() -> None:
    header(f"{SEEDS} seeds", "Cross-entropy", "Integral", "KL from the truth")

    def show(name: str, fit: object) -> None:
        figures = []
        for seed in range(SEEDS):
            torch.manual_seed(seed)
            figures.append(reference.measure(fit(seed)))
        loss, log_integral, divergence = np.array(figures).T
        loss /= 1 + reference.NUM_NOISE
        row(name, span(loss, ".4f"), span(np.exp(log_integral), ".3f"), span(divergence, ".4f"))

    def density(seed: int) -> reference.LogDensity:
        model = ncekit.Density(**budget(), noise="gaussian", seed=seed)
        model.fit(reference.DATA.sample((size(20_000, 200),)))
        return lambda x: torch.tensor(model.score_samples(x.flatten())).float().view_as(x)

    show("The reference experiment, Z = 1", lambda _: reference.train())
    show("The same with a learned log Z", lambda _: reference.train(learn_log_z=True))
    show("`Density` with Gaussian noise, on 20,000 points", density)


def verdicts() -> None:
    """Each pair of columns is a and f(a) + 0.1 e, where a and e are standard normal."""
    header("2,000 rows, 300 steps", "Columns", "KL from the truth", "The fit check")
    curves = {"a²": np.square, "sin 3a": lambda a: np.sin(3 * a)}
    for name, pairs in some([("a²", 1), ("a²", 2), ("a²", 4), ("a²", 10), ("sin 3a", 8)]):
        a, e = np.random.default_rng(0).normal(size=(2, size(4000, 400), pairs))
        training, test = np.split(np.c_[a, curves[name](a) + 0.1 * e], 2)
        truth = (-(a**2 + e**2) / 2 - np.log(0.2 * np.pi)).sum(1)[len(training) :].mean()
        model = ncekit.Density(steps=size(300, 2)).fit(training)
        check = next(x for x in model.verdict_.checks if x.name == "fit")
        row(name, 2 * pairs, f"{truth - model.score(test):.1f}", check.finding)


def best_mixture(training: np.ndarray, test: np.ndarray) -> float:
    """Its size and ridge are chosen on the test rows, which flatters it."""
    mean, scale = training.mean(0), training.std(0)
    fits = (
        GaussianMixture(count, reg_covar=ridge, n_init=3, random_state=0)
        for count in some((1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32))
        for ridge in (1e-6, 1e-3, 1e-2, 3e-2)
    )
    best = max(fit.fit((training - mean) / scale).score((test - mean) / scale) for fit in fits)
    return best - np.log(scale).sum()


def wine(folder: Path) -> None:
    header("Wine", "Best mixture", "Noise alone", "`Density`", "Above the mixture", "Seconds")
    for path in sorted(folder.glob("winequality-*.csv")):
        table = pl.read_csv(path, infer_schema_length=None).drop_nulls()
        rows = table.drop("quality").unique(maintain_order=True).to_numpy()
        rows = rows[np.random.default_rng(0).permutation(len(rows))]
        test, training = np.split(rows, [round(TEST_SHARE * len(rows))])
        model, seconds = timed(ncekit.Density(**budget()).fit, training)
        mixture, ours = best_mixture(training, test), model.score(test)
        noise = float(model.module_.noise_alone(torch.tensor(test)).mean())
        figures = (f"{x:.2f}" for x in (mixture, noise, ours))
        row(path.stem, *figures, f"{ours - mixture:+.2f}", f"{seconds:.0f}")


def scoring(folder: Path) -> None:
    """The whole command, on rows drawn from a model of red wine."""
    header("`score`, 11 columns of CSV", "Seconds", "Peak MB")
    table = pl.read_csv(folder / "winequality-red.csv", infer_schema_length=None).drop("quality")
    with tempfile.TemporaryDirectory() as name:
        work, model = Path(name), ncekit.Density(**budget()).fit(table)
        model.save(work / "model")
        rows = pl.DataFrame(model.sample(size(20_000, 10)), model.columns_)
        for copies in (50, 500):
            pl.concat([rows] * copies).write_csv(work / "rows.csv", float_precision=5)
            found = cost("score", work / "model", work / "rows.csv", "-o", work / "scores.parquet")
            row(f"{len(rows) * copies:,} rows", f"{found[0]:.0f}", f"{found[1]:.0f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ncekit.InputWarning)
    parts = {"bumps": lambda _: two_bumps(), "wine": wine, "scoring": scoring}
    parts["verdicts"] = lambda _: verdicts()
    (flags := parser(__doc__)).add_argument("--only", nargs="+", choices=parts, default=parts)
    given = flags.parse_args()
    for part in given.only:
        parts[part](given.data / "tables")
