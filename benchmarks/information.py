"""Mutual information on tasks with known answers, beside nearest-neighbour estimates."""

import argparse
import math
from collections.abc import Iterator

import numpy as np
from common import header, row, size, some, timed
from scipy.spatial import KDTree
from scipy.special import digamma, gammaln, ndtr
from sklearn.feature_selection import mutual_info_regression

import ncekit

PAIRS = size(10_000, 100)
Task = tuple[str, np.ndarray, np.ndarray, float]


def gaussians(rng: np.random.Generator, width: int, nats: float) -> tuple[np.ndarray, np.ndarray]:
    x, other = rng.normal(size=(2, PAIRS, width))
    rest = math.exp(-2 * nats / width)
    return x, math.sqrt(1 - rest) * x + math.sqrt(rest) * other


def student(rng: np.random.Generator, width: int, freedom: int) -> Task:
    """Uncorrelated, and dependent through one shared scale."""
    z = rng.normal(size=(2, PAIRS, width)) / np.sqrt(rng.chisquare(freedom, (PAIRS, 1)) / freedom)
    f = [gammaln(a) - a * digamma(a) for a in (freedom + width * np.arange(3)) / 2]
    return f"Heavy tails: Student's t({freedom}), {width}-D", *z, f[0] + f[2] - 2 * f[1]


def harder(rng: np.random.Generator) -> Iterator[Task]:
    """Most are Gaussian pairs under maps that leave the information as it was."""
    for width, nats in ((1, 1.0), (5, 2.0), (20, 6.0)):
        x, y = gaussians(rng, width, nats)
        yield f"Skewed: exp, {width}-D", np.exp(x), np.exp(1.5 * y), nats
        x, y = gaussians(rng, width, nats)
        yield f"Heavy tails: Cauchy, {width}-D", *np.tan(np.pi * (ndtr([x, y]) - 0.5)), nats
    yield student(rng, 1, 1)
    yield student(rng, 5, 2)
    for width, nats in ((1, 1.0), (5, 2.0)):
        x, y = gaussians(rng, width, nats)
        yield f"Non-monotonic: V, {width}-D", ndtr(x) * rng.choice([-1, 1], x.shape), y, nats
        x, y = gaussians(rng, width, nats)
        folded = np.arccos(2 * ndtr(x) - 1) * rng.choice([-1, 1], x.shape)
        waves = folded + 2 * np.pi * rng.integers(2, size=x.shape)
        yield f"Non-monotonic: two waves, {width}-D", waves, y, nats


def ksg(x: np.ndarray, y: np.ndarray, k: int = 3) -> float:
    """Kraskov, Stögbauer and Grassberger's first estimator, on standardised columns."""
    x, y = x / x.std(0), y / y.std(0)
    both = np.hstack([x, y])
    reach = np.nextafter(KDTree(both).query(both, k + 1, p=np.inf, workers=-1)[0][:, -1], 0)
    counts = (
        KDTree(z).query_ball_point(z, reach, p=np.inf, return_length=True, workers=-1)
        for z in (x, y)
    )
    return max(0.0, digamma(k) + digamma(len(x)) - sum(digamma(n).mean() for n in counts))


def scikit_learn(x: np.ndarray, y: np.ndarray) -> float:
    """It takes one column a side, so it is told which columns pair up, and they are summed."""
    pairs = zip(x.T, y.T, strict=True)
    return sum(mutual_info_regression(a[:, None], b, random_state=0)[0] for a, b in pairs)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--seed", type=int, default=0)
    rng = np.random.default_rng(options.parse_args().seed)
    header("20-D Gaussians", "ncekit", "Error", "Kind", "Seconds")
    for nats in some((2, 4, 6, 8, 10)):
        result, seconds = timed(ncekit.mutual_information, *gaussians(rng, 20, nats))
        error = f"{result.nats / nats - 1:+.1%}"
        row(f"{nats} nats", f"{result.nats:.2f}", error, result.kind, f"{seconds:.0f}")

    header("Task", "Truth", "ncekit", "scikit-learn", "KSG")
    errors = []
    independent = [(f"Independent, {d}-D", *gaussians(rng, d, 0), 0.0) for d in (1, 20)]
    for name, x, y, nats in some([*harder(rng), *independent]):
        figures = np.array([ncekit.mutual_information(x, y).nats, scikit_learn(x, y), ksg(x, y)])
        errors.append(np.abs(figures - nats))
        row(name, f"{nats:.3f}", *(f"{figure:.3f}" for figure in figures))
    row("Mean absolute error", "", *(f"{error:.3f}" for error in np.mean(errors, 0)))


if __name__ == "__main__":
    main()
