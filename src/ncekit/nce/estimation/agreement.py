"""Where the data and a fitted model differ: counts of values, and trends across the covariates."""

import numpy as np
import torch
from torch import Tensor

from ncekit.nce.agreement import Agreement
from ncekit.nce.estimation.fit import Fit
from ncekit.nce.estimation.objective import Binary, Ranking, chances
from ncekit.nce.estimation.observations import Observations

MAX_PANELS, MAX_COVARIATES, MAX_LEVELS, BINS, GROUPS = 6, 24, 40, 24, 10


def agreements(fit: Fit, data: Observations) -> list[Agreement]:
    """There are none after conditional NCE, whose noise has no density to weigh by."""
    objective = fit.objective
    if isinstance(objective, Ranking):
        weights = chances(fit.mistakes)
    elif isinstance(objective, Binary):
        weights = fit.mistakes.logit(1e-300).index_fill(1, torch.tensor(0), -torch.inf)
        weights = len(objective) * weights.flatten().softmax(0).view_as(weights)
    else:
        return []
    names = [f"column {x}" if x.isdecimal() else x for x in data.columns[:MAX_PANELS]]
    columns = dict(zip(names, objective.points.unbind(2), strict=False))
    is_binary = all(len(x[:, 0].unique()) <= 2 for x in columns.values())
    if is_binary and len(names) > 1:  # Each column's own counts are nearly always right.
        columns = {"sum of the columns": objective.points.sum(2)}
    found = [_counts(*x, weights, isinstance(objective, Binary)) for x in columns.items()]
    if data.covariates is not None and len(names) == 1 and (trends := _trends(fit, data, weights)):
        found = found * (not is_binary) + trends
    return found[:MAX_PANELS]


def _counts(name: str, values: Tensor, weights: Tensor, is_sampled: bool) -> Agreement:
    """Count the rows at each value, or in bins of which the outer two take all beyond them."""
    places = values[:, 0].unique()
    is_whole = not (places % 1).any()
    if is_whole and len(places) > 2 and places[-1] - places[0] <= MAX_LEVELS:
        places = torch.arange(float(places[0]), float(places[-1]) + 1).double()
    elif len(places) > MAX_LEVELS or (is_whole and len(places) > BINS):
        ordered = values[:, 0].sort().values
        low, high = (float(ordered[n]) for n in (len(ordered) // 200, -1 - len(ordered) // 200))
        step, counter = (high - low) / BINS, torch.arange(BINS + 1).double()
        places = low + (max(1, round(step)) * counter if is_whole else step * (counter[1:] - 0.5))
    bins = torch.bucketize(values.contiguous(), (places[1:] + places[:-1]) / 2)
    seen = bins[:, 0].bincount(minlength=len(places)).double()
    expected, squares = (
        bins.flatten().bincount(x.flatten(), len(places)) for x in (weights, weights.square())
    )
    variance = expected * (1 - expected / len(values)) + squares * is_sampled
    return Agreement(name, "rows", *(x.numpy() for x in (places, seen, expected, variance.sqrt())))


def _trends(fit: Fit, data: Observations, odds: Tensor) -> list[Agreement]:
    """Compare the mean and the variance along the fitted mean, and then the worst covariates."""
    assert data.covariates is not None
    values, name, x = (
        fit.objective.points[..., 0],
        data.columns[0],
        data.covariates.reshape(len(odds), -1),
    )
    means = (odds * values).sum(1)
    if means.std() <= 1e-6 * values[:, 0].std():
        return []
    traits = {f"mean of {name}": values, f"variance of {name}": (values - means[:, None]).square()}
    moments = {}
    for title, trait in list(traits.items())[: 1 + (values.shape[1] > 2)]:
        expected = (odds * trait).sum(1)
        moments[title] = trait[:, 0], expected, (odds * (trait - expected[:, None]).square()).sum(1)
    found = [_along("fitted mean", means, *pair) for pair in moments.items()]
    names = data.covariate_names or [f"x[{n}]" for n in range(x.shape[1])]
    pairs = zip(names[:MAX_COVARIATES], x.T, strict=False)
    others = [_along(*pair, f"mean of {name}", moments[f"mean of {name}"]) for pair in pairs]
    others = [x for x in others if len(x.places) > 2]
    return (
        found
        + sorted(
            others, key=lambda x: -np.mean(((x.seen - x.expected) / (x.errors + 1e-300)) ** 2)
        )[:3]
    )


def _along(across: str, key: Tensor, up: str, moments: tuple[Tensor, Tensor, Tensor]) -> Agreement:
    """Average what was seen, what was expected and its variance, in groups of a like key."""
    count = max(3, min(GROUPS, len(key) // 30))
    edges = key.sort().values[torch.arange(1, count) * len(key) // count].contiguous()
    groups = torch.bucketize(key.contiguous(), edges).unique(return_inverse=True)[1]
    sizes = groups.bincount()
    places, seen, expected, variance = (groups.bincount(x) / sizes for x in (key, *moments))
    errors = (variance / sizes).sqrt()
    return Agreement(across, up, *(x.numpy() for x in (places, seen, expected, errors)))
