"""Mutual information from pairs. Every pair is scored by critics that never saw it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor

from ncekit import losses
from ncekit.data.recordings import Numbers
from ncekit.inference.critics import TIGHTEST, MixtureCritic, NeuralCritic, canonical
from ncekit.inference.pairs import Pairs, make_pairs, side
from ncekit.progress import progress
from ncekit.settings.information import Method
from ncekit.settings.rules import Between, check
from ncekit.training.hardware import seeded

FOLDS, BLOCK = 5, 2048
# Scores that a mixture may work out for one fold, counting each component's.
MIXTURE_SCORES = 1 << 27
# In nats below log N: where InfoNCE begins to fall short, and where it is mostly the cap.
NEAR_CAP, AT_CAP = 3.0, 1.0
ENTROPY = "difference of fitted entropies"
UNCAPPED: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "nwj": ("NWJ", lambda scores: losses.nwj_bound(scores + 1, "none")),
    "dv": ("Donsker-Varadhan", lambda scores: losses.donsker_varadhan_bound(scores, "none")),
    "smile": ("SMILE", lambda scores: losses.smile_estimate(scores, reduction="none")),
}


@dataclass(frozen=True)
class InformationResult:
    nats: float
    interval: tuple[float, float]
    """95%, for the bound or the estimate. It doesn't allow for a critic that misses something."""
    saturated: bool
    """Whether the figure is at the most that its method can show, so that there may be far more."""
    kind: Literal["lower bound", "estimate"]
    method: str
    cap: float | None
    pairs: int
    summary: str


@dataclass(frozen=True)
class _Figure:
    method: str
    nats: float
    error: float
    cap: float | None

    def within(self, nats: float) -> bool:
        return self.cap is not None and self.nats > self.cap - nats


def mutual_information(
    x: Any, y: Any, seed: int = 0, *, method: Method = "auto"
) -> InformationResult:
    """The information that x and y share, in nats.

    Args:
        x, y: Arrays (n,) or (n, columns), or data frames, whose rows are independent pairs.
        method: "auto" is the better InfoNCE bound of two critics. Where that nears its cap of
            log N, it is a difference of fitted entropies ("entropy"). The others are as named.
    """
    (left, left_names), (right, right_names) = side("x", x), side("y", y)
    return measure(left, right, left_names + right_names, method, seed)


def measure(
    x: Numbers, y: Numbers, names: list[str], method: Method, seed: int
) -> InformationResult:
    check("method", method, Method)
    check("seed", seed, Annotated[int, Between(0)])
    terms: dict[str, list[Tensor]] = defaultdict(list)
    with seeded(seed) as rng, progress("Cross-fitting") as update:
        pairs = make_pairs(x, y, names, rng)
        for fold in range(FOLDS):
            unseen = torch.tensor((pairs.places * FOLDS).astype(int) == fold)
            for name, values in _fold(pairs, unseen, method, rng):
                terms[name].append(values.double())
            update((fold + 1) / FOLDS)

    figures = [_figure(name, blocks) for name, blocks in terms.items()]
    bounds = [figure for figure in figures if figure.method != ENTROPY]
    best = max(bounds or figures, key=lambda figure: figure.nats)
    if any(figure.within(NEAR_CAP) for figure in bounds):
        best = max(figures, key=lambda figure: figure.nats)
    tight = bool(canonical(*pairs.sides(slice(None), untied=True))[2].max() >= TIGHTEST - 1e-6)
    return _result(best, tight, pairs)


def _fold(
    pairs: Pairs, unseen: Tensor, method: Method, rng: np.random.Generator
) -> Iterator[tuple[str, Tensor]]:
    """The terms of each figure, for one block of the unseen pairs at a time."""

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


def _figure(method: str, blocks: list[Tensor]) -> _Figure:
    terms = torch.cat(blocks)
    cap = sum(len(block) * math.log(len(block)) for block in blocks) / len(terms)
    error = float(terms.std()) / math.sqrt(len(terms))
    return _Figure(method, float(terms.mean()), error, cap if "InfoNCE" in method else None)


def _result(figure: _Figure, tight: bool, pairs: Pairs) -> InformationResult:
    nats, low, high = (max(0.0, figure.nats + z * figure.error) for z in (0, -1.96, 1.96))
    is_bound = figure.cap is not None or figure.method == "NWJ"
    words = [
        f"{'At least' if is_bound else 'About'} {nats:.3f} nats (95% interval {low:.3f} to "
        f"{high:.3f}), from {len(pairs.rows):,} pairs.",
        f"This is a lower bound ({figure.method}): a better critic might find more."
        if is_bound
        else f"This is an estimate ({figure.method}), and may err either way.",
    ]
    if tight:
        words.append("Part of y is as good as a function of x, so there is no limit to the truth.")
    elif figure.within(AT_CAP):
        words.append(f"It is at its cap of {figure.cap:.2f}, so the truth may be far more.")
    elif not low:
        words.append("No dependence was found.")
    if pairs.tied:
        words.append(f"Columns with repeated values ({pairs.tied}) count as discrete.")
    return InformationResult(
        nats=nats,
        interval=(low, high),
        saturated=tight or figure.within(AT_CAP),
        kind="lower bound" if is_bound else "estimate",
        method=figure.method,
        cap=figure.cap,
        pairs=len(pairs.rows),
        summary=" ".join(words),
    )
