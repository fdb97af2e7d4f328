"""Mutual information by critics. Every pair is scored by ones that never saw it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ncekit import losses
from ncekit.nce.information.critics import MAX_CORRELATION, MixtureCritic, NeuralCritic, cca
from ncekit.nce.information.figure import Figure
from ncekit.nce.information.pairs import Pairs, as_numbers, make_pairs
from ncekit.nce.information.settings import Method
from ncekit.nce.information.sides import Side
from ncekit.progress import progress

FOLDS, BLOCK = 5, 2048
# Scores that a mixture may work out for one fold, counting each component's.
MIXTURE_SCORES = 1 << 27
# In nats below log N: where InfoNCE begins to fall short.
NEAR_CAP = 3.0
ENTROPY = "difference of fitted entropies"
UNCAPPED: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "nwj": ("NWJ", lambda scores: losses.nwj_bound(scores + 1, "none")),
    "dv": ("Donsker-Varadhan", lambda scores: losses.donsker_varadhan_bound(scores, "none")),
    "smile": ("SMILE", lambda scores: losses.smile_estimate(scores, reduction="none")),
}


def learn_information(
    x: Side, y: Side, given: Side, method: Method, rng: np.random.Generator
) -> Figure:
    """With columns given, it is what they and x tell of y, less what they tell alone."""
    pairs = make_pairs(as_numbers(x + given), as_numbers(y), rng)
    figure, terms = _best(pairs, method, rng)
    if given:
        less, others = _best(pairs.without_first(as_numbers(x).shape[1]), method, rng)
        error = float((terms - others).std()) / math.sqrt(len(terms))
        remark = "It is near InfoNCE's cap, so the truth may be more."
        name, remarks = f"difference of two: {figure.method}", (remark,) * figure.near_cap(NEAR_CAP)
        is_tight = figure.is_tight and not less.is_tight
        return Figure(name, figure.nats - less.nats, error, is_tight=is_tight, remarks=remarks)
    remark = f"Columns with repeated values ({pairs.tied}) count as discrete."
    return replace(figure, remarks=(remark,) * bool(pairs.tied))


def _best(pairs: Pairs, method: Method, rng: np.random.Generator) -> tuple[Figure, Tensor]:
    """Return the figure of the method that does best, and each pair's term in it."""
    terms: dict[str, list[Tensor]] = defaultdict(list)
    with progress("Cross-fitting") as update:
        for fold in range(FOLDS):
            unseen = torch.tensor((pairs.places * FOLDS).astype(int) == fold)
            for name, values in _fold(pairs, unseen, method, rng):
                terms[name].append(values.double())
            update((fold + 1) / FOLDS)

    results = [_figure(name, blocks) for name, blocks in terms.items()]
    bounds = [x for x in results if x.method != ENTROPY]
    best = max(bounds or results, key=lambda x: x.nats)
    if any(bound.near_cap(NEAR_CAP) for bound in bounds):
        best = max(results, key=lambda x: x.nats)
    tight = bool(cca(*pairs.sides(slice(None), untied=True))[2].max() >= MAX_CORRELATION - 1e-6)
    return replace(best, is_tight=tight), torch.cat(terms[best.method])


def _fold(
    pairs: Pairs, unseen: Tensor, method: Method, rng: np.random.Generator
) -> Iterator[tuple[str, Tensor]]:
    """Fit critics without the `unseen` pairs, and yield each method's terms on blocks of those."""

    def blocks(size: int, untied: bool) -> Iterator[tuple[Tensor, Tensor]]:
        x, y = pairs.sides(unseen, untied)
        count = math.ceil(len(x) / size)
        return zip(x.tensor_split(count), y.tensor_split(count), strict=True)

    if method in ("auto", "infonce", "entropy"):
        mixture = MixtureCritic.fit(*pairs.sides(~unseen, untied=True), rng)
        affordable = MIXTURE_SCORES // (len(mixture.joint.means) * int(unseen.sum()))
        for x, y in blocks(min(max(affordable, 128), BLOCK), untied=True):
            if method != "infonce":
                yield ENTROPY, mixture.pointwise(x, y)
            if method != "entropy":
                yield "InfoNCE, mixture critic", losses.info_nce_bound(mixture.scores(x, y), "none")
    if method != "entropy":
        usual = ("InfoNCE, neural critic", lambda scores: losses.info_nce_bound(scores, "none"))
        name, bound = UNCAPPED.get(method, usual)
        critic = NeuralCritic.fit(*pairs.sides(~unseen), method in UNCAPPED, rng)
        for x, y in blocks(BLOCK, untied=False):
            yield name, bound(critic.scores(x, y).double())


def _figure(method: str, blocks: list[Tensor]) -> Figure:
    """Average a method's terms, with their standard error and InfoNCE's cap."""
    terms, is_capped = torch.cat(blocks), "InfoNCE" in method
    cap = sum(len(block) * math.log(len(block)) for block in blocks) / len(terms)
    error, is_bound = float(terms.std()) / math.sqrt(len(terms)), is_capped or method == "NWJ"
    return Figure(method, float(terms.mean()), error, cap if is_capped else None, is_bound)
