"""`estimate` with covariates beside statsmodels, and the calibration of its intervals and tests."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import torch
from common import header, parser, row, size, some, timed
from scipy.special import expit

import ncekit

REPEATS, DRAWS, ROWS = size((1000, 50, 500), (1, 1, 100))
TRUTH = np.array([0.5, 0.5, -0.5, 0])
MODELS = {
    "Logistic": lambda y, x, p: y * (p[0] + x @ p[1:]),
    "Poisson": lambda y, x, p: y * (p[0] + x @ p[1:]) - torch.lgamma(y + 1),
    "Gaussian": lambda y, x, p: -(((y - p[0] - x @ p[1:3]) / p[3].exp()) ** 2) / 2,
}
OUTCOMES = {
    "Logistic": lambda rng, eta: 1.0 * (rng.random(len(eta)) < expit(eta)),
    "Poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "Gaussian": lambda rng, eta: rng.normal(eta),
}


def design(path: Path) -> tuple[pd.Series, pd.DataFrame]:
    table = pd.get_dummies(pd.read_csv(path).iloc[:, 1:], drop_first=True, dtype=float)
    return table.pop("art" if "art" in table else "lfp_yes"), table


def fitted(name: str, y: object, x: object, **options: object) -> object:
    start = np.zeros(1 + x.shape[1] + (name == "Gaussian"))
    return ncekit.estimate(MODELS[name], start, y, covariates=x, **options)


def exact(data: Path) -> None:
    """The gap is the largest over the coefficients, in statsmodels' standard errors."""
    (works, traits), (articles, careers) = (
        design(data / f"tables/{x}.csv") for x in ("Mroz", "bioChemists")
    )
    rates = sm.Poisson(articles, sm.add_constant(careers)).fit(disp=0).predict()
    counts = [np.random.default_rng(n).poisson(rates) for n in range(DRAWS)]
    header("Work", "Gap", "Errors over its", "Within 15%", "Over its HC1", "Seconds", "Its seconds")
    for title, name, peer, outcomes, x in (
        ("Logistic, `Mroz`", "Logistic", sm.Logit, [works], traits),
        (
            f"Poisson, {DRAWS} draws from the fit to `bioChemists`",
            "Poisson",
            sm.Poisson,
            counts,
            careers,
        ),
    ):
        found = []
        for y in outcomes:
            ours, seconds = timed(fitted, name, y, x)
            theirs, their_seconds = timed(peer(y, sm.add_constant(x)).fit, disp=0)
            robust = peer(y, sm.add_constant(x)).fit(disp=0, cov_type="HC1")
            gap = np.abs((ours.params - theirs.params) / theirs.bse).max()
            ratios = [ours.standard_errors / z.bse.to_numpy() for z in (theirs, robust)]
            found.append((gap, *ratios, seconds, their_seconds))
        gaps, plain, robust, *times = map(np.array, zip(*found, strict=True))
        ranges = [f"{z.min():.2f} to {z.max():.2f}" for z in (plain, robust)]
        within = f"{(np.abs(plain - 1).max(1) <= 0.15).sum()} of {len(plain)}"
        row(
            title,
            f"{gaps.max():.1g}",
            ranges[0],
            within,
            ranges[1],
            *(f"{np.median(z):.3f}" for z in times),
        )
    header("`bioChemists`", "`fit_p_value`", "`criterion`")
    for name, result in (
        ("Poisson", fitted("Poisson", articles, careers)),
        ("Conway-Maxwell-Poisson", ncekit.families.com_poisson(articles, careers)),
    ):
        row(name, f"{result.fit_p_value:.1g}", f"{result.criterion:.1f}")


def calibration(_: Path) -> None:
    """There is one normal covariate and one of 0 or 1. Coverage is the range over parameters."""
    header(f"{REPEATS:,} repeats of {ROWS}", "95% intervals cover", "The test of fit rejects")
    cases = [(name, name, draw, {}) for name, draw in OUTCOMES.items()]
    cases += [
        (
            "Gaussian, 5 draws of noise",
            "Gaussian",
            OUTCOMES["Gaussian"],
            {"noise": "gaussian", "num_noise": 5},
        ),
        (
            "Poisson on counts with 1.5 times the variance",
            "Poisson",
            lambda rng, eta: rng.negative_binomial(2 * np.exp(eta), 2 / 3),
            {},
        ),
    ]
    for title, name, draw, options in some(cases):
        hits, p_values = [], []
        for seed in range(REPEATS):
            rng = np.random.default_rng(seed)
            x = np.c_[rng.normal(size=ROWS), rng.integers(2, size=ROWS)]
            result = fitted(name, draw(rng, TRUTH[0] + x @ TRUTH[1:3]), x, seed=seed, **options)
            (low, high), truth = result.intervals().T, TRUTH[: len(result.values)]
            hits.append((low < truth) & (truth < high))
            p_values.append(result.fit_p_value)
        shares = 100 * np.mean(hits, 0)
        row(
            title,
            f"{shares.min():.1f} to {shares.max():.1f}",
            f"{np.mean(np.less(p_values, 0.05)):.1%}",
        )


def joint(_: Path) -> None:
    header(f"With no covariates, {REPEATS:,} repeats of {ROWS}", "The test of fit rejects")
    draws = {
        "Gaussian": lambda rng: rng.normal(size=ROWS),
        "Gaussian on Student's t(5)": lambda rng: rng.standard_t(5, ROWS),
    }
    for name, draw in some(draws.items()):
        results = (
            ncekit.estimate(
                lambda x, p: p[0] * x - p[1] * x**2,
                [0, 0.5],
                draw(np.random.default_rng(n)),
                seed=n,
            )
            for n in range(REPEATS)
        )
        row(name, f"{np.mean([x.fit_p_value < 0.05 for x in results]):.1%}")


def pattern(
    rng: np.random.Generator, intensity: float, interaction: float, radius: float
) -> np.ndarray:
    """A Strauss process in the unit square, by births and deaths."""
    points = np.zeros((0, 2))
    for born, place, chance in zip(
        rng.random(20_000) < 0.5, rng.random((20_000, 2)), rng.random(20_000), strict=True
    ):
        if born or len(points):
            number = int(place[0] * len(points))
            near = np.square(points - (place if born else points[number])).sum(1) < radius**2
            odds = intensity * interaction ** (near.sum() - (not born)) / (len(points) + born)
            if chance < (odds if born else 1 / odds):
                points = np.vstack([points, place]) if born else np.delete(points, number, 0)
    return points


def patterns(_: Path) -> None:
    header(f"Strauss, {size(300, 1)} patterns", "Intensity: 95% intervals cover", "Interaction")
    hits, truth = [], np.log([400, 0.4])
    for seed in range(size(300, 1)):
        points = pattern(np.random.default_rng(seed), 400, 0.4, 0.05)
        low, high = ncekit.families.strauss(points, 0.05, window=(0, 1), seed=seed).intervals().T
        hits.append((low < truth) & (truth < high))
    row("About 170 points", *(f"{100 * x:.1f}" for x in np.mean(hits, 0)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ncekit.InputWarning)
    parts = {x.__name__: x for x in (exact, calibration, joint, patterns)}
    (flags := parser(__doc__)).add_argument("--only", nargs="+", choices=parts, default=parts)
    given = flags.parse_args()
    for part in given.only:
        parts[part](given.data)
