"""Graphical models, in which a pair's parameter is 0 if the two are independent given the rest."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.data.points import MIN_POINTS
from ncekit.data.tables import numeric, read_table
from ncekit.data.tables.variables import Variable, complete
from ncekit.errors import InputError, warn
from ncekit.inference.estimation.estimate import fit_family
from ncekit.inference.estimation.family import Family
from ncekit.inference.estimation.observations import Observations
from ncekit.inference.estimation.result import EstimateResult


def ising(data: Any, *, num_noise: int = 50, seed: int = 0) -> EstimateResult:
    """Fit an Ising model to items of 0 or 1: log p = Σ field_i x_i + Σ coupling_ij x_i x_j − log Z.

    Args:
        data: An array, a data frame or a table's path. Each column has two values, of which the
            lower counts as 0.
        num_noise: Noise samples for each row.
        seed: Seeds the noise.

    Returns:
        An `EstimateResult` with `field`, and a `coupling` for each pair i < j: their log odds ratio
            given the other items.

    >>> ising("answers.csv").wald("coupling = 0")  # doctest: +SKIP
    """
    table = read_table(data)
    reasons = {
        x: numeric.why_not_measurement(table, x).replace("text", "") for x in table.header if x
    }
    if left := [f"{name} ({why})" for name, why in reasons.items() if why]:
        warn(f"{table.name}: left out {', '.join(left)}.")
    if len(reasons) - len(left) < 2:
        raise InputError(f"{table.name}: needs at least two columns, each with two values.")
    items = [Variable.of(table, name) for name, why in reasons.items() if not why]
    items = complete(table.name, items, MIN_POINTS)
    for item in items:
        if (count := len(np.unique(item.values))) != 2:
            raise InputError(f"{table.name}: column {item.name} must have 2 values, not {count}.")
    rows = torch.tensor(np.stack([x.values > x.values.min() for x in items], 1)).double()
    names = [item.name for item in items]
    first, second = torch.triu_indices(len(names), len(names), 1)

    def log_density(x: Tensor, p: dict[str, Tensor]) -> Tensor:
        return x @ p["field"] + _quadratic(x, first, second, p["coupling"])

    start = {"field": rows.mean(0).logit(), "coupling": torch.zeros(len(first))}
    family, labels = Family(log_density, start, rows.shape[1:]), _labels(names, first, second)
    return fit_family(family, Observations(rows, names), None, num_noise, seed, labels=labels)


def truncated_gaussian(
    data: Any, support: Any = (0, None), *, num_noise: int = 20, seed: int = 0
) -> EstimateResult:
    """Fit a Gaussian that is cut off at a box: log p = linear · x − xᵀ precision x / 2 − log Z.

    Args:
        data: An array (n, columns), a data frame or a table's path.
        support: `(low, high)`, each None, a number, or one for each column.
        num_noise: Noise samples for each row.
        seed: Seeds the noise.

    Returns:
        An `EstimateResult` with `linear`, and the upper triangle of `precision`, row by row.

    >>> truncated_gaussian(table[["a", "b", "c"]]).wald("precision[a,c] = 0")  # doctest: +SKIP
    """
    observed = Observations.read(data)
    rows, names = observed.rows, observed.columns
    first, second = torch.triu_indices(len(names), len(names))
    halves, inverse = 1 - (first == second) / 2, 1 / rows.var(0).clamp(min=1e-300)

    def log_density(x: Tensor, p: dict[str, Tensor]) -> Tensor:
        return x @ p["linear"] - _quadratic(x, first, second, halves * p["precision"])

    start = {"linear": rows.mean(0) * inverse, "precision": inverse.diag()[first, second]}
    family, labels = Family(log_density, start, rows.shape[1:]), _labels(names, first, second)
    observed = Observations(rows, names)
    return fit_family(family, observed, "mixture", num_noise, seed, support, labels=labels)


def _quadratic(x: Tensor, first: Tensor, second: Tensor, weights: Tensor) -> Tensor:
    matrix = x.new_zeros(x.shape[1], x.shape[1]).index_put((first, second), weights)
    return (x @ matrix * x).sum(1)


def _labels(names: list[str], first: Tensor, second: Tensor) -> list[str]:
    return names + [f"{names[a]},{names[b]}" for a, b in zip(first, second, strict=True)]
