"""From a fit to its result: standard errors, tests, the criterion and the notes."""

import hashlib
import math
from collections import defaultdict

import torch
from torch import Tensor

from ncekit.errors import warn
from ncekit.nce.agreement import Agreement
from ncekit.nce.estimation import diagnosis, sandwich
from ncekit.nce.estimation.agreement import agreements
from ncekit.nce.estimation.fit import Fit
from ncekit.nce.estimation.goodness import Goodness, goodness_of
from ncekit.nce.estimation.hypotheses import Deviance
from ncekit.nce.estimation.objective import Binary, Neighbours, Ranking
from ncekit.nce.estimation.observations import Observations
from ncekit.nce.estimation.result import EstimateResult


def conclude(fit: Fit, data: Observations, bounded: bool, labels: list[str]) -> EstimateResult:
    """Finish a fit to independent rows. `bounded` says whether a support was given."""
    variance, loose = sandwich.score_variance(fit), diagnosis.unbounded_columns(fit)
    notes, coding = diagnosis.of_model(fit, data.columns, bounded, loose), data.levels or []
    facts = {"Outcome": ", ".join(f"{n} is {x}" for n, x in enumerate(coding))} if coding else {}
    checks = goodness_of(fit), agreements(fit, data)
    return result_of(fit, variance, labels, notes, facts, checks, has_z=not loose)


def result_of(
    fit: Fit,
    variance: Tensor,
    labels: list[str],
    notes: list[str],
    facts: dict[str, str],
    checks: tuple[Goodness, list[Agreement]] | None,
    has_z: bool = True,
) -> EstimateResult:
    """Assemble the result. `variance` is that of a row's score.

    There are no `checks` if rows depend on each other. `has_z` is False if Z is infinite.
    """
    objective, solution, family = fit.objective, fit.solution, fit.objective.family
    theta, is_learned = solution.theta, len(solution.theta) > len(family.start)
    names, plain = (x + ["log Z"] * is_learned for x in (family.names(labels), family.names()))
    unknown = torch.full_like(solution.unidentified, not fit.has_errors)
    unknown[len(family.start) :] |= not has_z
    covariance = sandwich.covariance(solution, variance, len(objective), unknown)
    errors, deviance = covariance.diagonal().sqrt(), _deviance(fit, labels, checks is not None)
    criterion = deviance.value + 2 * float((variance.diagonal() / solution.curvatures).sum())
    criterion = criterion if fit.has_errors else math.nan
    goodness, pictures = checks or (Goodness(), [])
    fixed = objective.log_z if isinstance(objective, Binary) else None
    for note in (notes := diagnosis.of_solution(fit, names) + notes):
        warn(note)
    return EstimateResult(
        params=family.arrays(theta),
        standard_errors=family.arrays(errors),
        log_z=float(theta[-1]) if is_learned else fixed,
        log_z_error=float(errors[-1]) if is_learned else None if fixed is None else 0.0,
        names=names,
        values=theta.numpy(),
        covariance=covariance.numpy(),
        converged=solution.converged,
        identified=not (solution.unidentified.any() or fit.is_separated),
        notes=notes,
        loss=solution.loss,
        module=family.fitted_module(theta),
        about={
            "Method": objective.METHOD,
            "Data points": f"{len(objective):,}",
            "Noise": f"{fit.description}; {objective.points.shape[1] - 1} for each point",
            "Loss": f"{solution.loss:.4f}",
            "Converged": f"{'yes' if solution.converged else 'NO'}, after {solution.steps} steps",
            "Covariance": "sandwich",
            "Criterion": f"{criterion:.1f}",
            "Test of fit": goodness.describe(),
        }
        | facts,
        fit_p_value=goodness.p_value,
        criterion=criterion,
        _places=_places(names, plain),
        _deviance=deviance,
        _agreements=pictures,
    )


def _deviance(fit: Fit, labels: list[str], is_independent: bool) -> Deviance:
    """A ranking's is shifted by its noise's own, which puts it on the likelihood's scale."""
    objective, loss = fit.objective, fit.solution.loss
    if isinstance(objective, Ranking):
        at_data = objective.log_noise[:, 0].nan_to_num(neginf=0)
        loss -= float(at_data.mean()) + math.log(objective.live.shape[1])
    data, noise = (
        hashlib.sha256(x.numpy().tobytes()).hexdigest()
        for x in (objective.points[:, 0], objective.log_noise)
    )
    is_likelihood = is_independent and not isinstance(objective, Neighbours)
    basis = ("" if fit.is_exact else noise) if is_likelihood else None
    terms = frozenset(x for label in labels for x in label.split(":") if x)
    return Deviance(2 * len(objective) * loss, len(fit.solution.curvatures), data, basis, terms)


def _places(names: list[str], plain: list[str]) -> dict[str, list[int]]:
    """Map all that an equation may call the parameters to their places."""
    wholes, labels, categories = defaultdict(list), defaultdict(list), defaultdict(list)
    for place, name in enumerate(names):
        whole, _, label = name.partition("[")
        wholes[whole].append(place)
        labels[label[:-1]].append(place)
        if "=" in label and ":" not in label:  # One level of a category.
            categories[label.partition("=")[0]].append(place)
    bare = {x: y for x, y in labels.items() if len(y) == 1 and x[:1].isalpha()}
    entries = {name: [place] for group in (names, plain) for place, name in enumerate(group)}
    return entries | {x: y for x, y in (categories | bare | wholes).items() if x not in entries}
