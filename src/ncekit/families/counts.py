"""Regression for counts that vary more or less than Poisson's."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.inference.estimation.estimate import fit_family
from ncekit.inference.estimation.family import Family
from ncekit.inference.estimation.observations import Observations
from ncekit.inference.estimation.result import EstimateResult


def com_poisson(counts: Any, covariates: Any = None, *, seed: int = 0) -> EstimateResult:
    """Fit Conway-Maxwell-Poisson regression: p(y) ∝ λ^y / y!^nu, with log λ linear in x.

    Args:
        counts: Whole numbers from 0, one for each row.
        covariates: An array or a data frame, with no column for the intercept.
        seed: Seeds the noise, which is random only where the counts are large.

    Returns:
        An `EstimateResult` with `intercept`, `slope` and `nu`. At nu = 1 the counts are Poisson.
            Below it they vary more, and above it less.

    >>> com_poisson(table["visits"], table[["age", "sex"]]).wald("nu = 1")  # doctest: +SKIP
    """
    data = Observations.read(counts, np.zeros(len(counts)) if covariates is None else covariates)
    if data.rows.shape[1] > 1 or data.levels or (data.rows % 1).any() or (data.rows < 0).any():
        raise InputError("counts must be one column of whole numbers from 0.")
    assert data.covariates is not None
    x = data.covariates.reshape(len(data.rows), -1)[:, : 0 if covariates is None else None]
    data = replace(data, points=data.rows[:, 0], covariates=x)

    def log_density(y: Tensor, x: Tensor, p: dict[str, Tensor]) -> Tensor:
        return y * (p["intercept"] + x @ p["slope"]) - p["nu"] * torch.lgamma(y + 1)

    start = {"intercept": (data.points.mean() + 1e-3).log(), "slope": np.zeros(x.shape[1]), "nu": 1}
    family = Family(log_density, start, torch.Size())
    family.if_improper = "The counts vary too much for this family. Try a negative binomial."
    return fit_family(family, data, seed=seed, support=(0, None))
