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
from ncekit.inference.critics import MAX_CORRELATION, MixtureCritic, NeuralCritic, cca
from ncekit.inference.pairs import Pairs, make_pairs, read_side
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
    """A measurement of mutual information, as `mutual_information` returns it.

    Attributes:
        nats: The mutual information, in nats.
        interval: A 95% interval for the bound or the estimate. It doesn't allow for a critic that
            misses something.
        saturated: Whether the figure is at the most that its method can show, so that there may
            be far more.
        kind: "lower bound" or "estimate".
        method: The name of the method that gave the figure.
        cap: The most that InfoNCE could show, log N. None for the other methods.
        pairs: How many pairs were used.
        summary: The result and its caveats, in sentences.
    """

    nats: float
    interval: tuple[float, float]
    saturated: bool
    kind: Literal["lower bound", "estimate"]
    method: str
    cap: float | None
    pairs: int
    summary: str


@dataclass(frozen=True)
class _Measurement:
    """One method's figure in nats, with its standard error and, for InfoNCE, its cap."""

    method: str
    nats: float
    error: float
    cap: float | None

    def near_cap(self, nats: float) -> bool:
        return self.cap is not None and self.nats > self.cap - nats


def mutual_information(
    x: Any, y: Any, seed: int = 0, *, method: Method = "auto"
) -> InformationResult:
    """Measure the mutual information between paired samples of x and y.

    Every pair is scored by critics that were fitted without it.

    Args:
        x: An array (n,) or (n, columns), a data frame, or a table's path.
        y: The same, with a row for each row of x. The pairs must be independent of each other.
        seed: Seeds the folds and the critics. The global generators are left alone.
        method: "infonce", "nwj", "dv" (Donsker-Varadhan), "smile", or "entropy" for a difference of
            fitted entropies. "auto" is the better InfoNCE bound of two critics, or "entropy" where
            that nears its cap of log N.

    Returns:
        An `InformationResult`, with the figure in `nats`, its `interval` and a `summary`.

    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> print(mutual_information(x, x + noise).summary)  # doctest: +SKIP
    """
    (left, left_names), (right, right_names) = read_side("x", x), read_side("y", y)
    return measure(left, right, left_names + right_names, method, seed)


def measure(
    x: Numbers, y: Numbers, names: list[str], method: Method, seed: int
) -> InformationResult:
    """Measure the information between two matrices, whose columns have these `names`."""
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

    results = [_measurement(name, blocks) for name, blocks in terms.items()]
    bounds = [x for x in results if x.method != ENTROPY]
    best = max(bounds or results, key=lambda x: x.nats)
    if any(bound.near_cap(NEAR_CAP) for bound in bounds):
        best = max(results, key=lambda x: x.nats)
    tight = bool(cca(*pairs.sides(slice(None), untied=True))[2].max() >= MAX_CORRELATION - 1e-6)
    return _result(best, tight, pairs)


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


def _measurement(method: str, blocks: list[Tensor]) -> _Measurement:
    """Average a method's terms, with their standard error and InfoNCE's cap."""
    terms = torch.cat(blocks)
    cap = sum(len(block) * math.log(len(block)) for block in blocks) / len(terms)
    error = float(terms.std()) / math.sqrt(len(terms))
    return _Measurement(method, float(terms.mean()), error, cap if "InfoNCE" in method else None)


def _result(found: _Measurement, tight: bool, pairs: Pairs) -> InformationResult:
    """Put a measurement into words. `tight` means that part of y is a function of x."""
    nats, low, high = (max(0.0, found.nats + z * found.error) for z in (0, -1.96, 1.96))
    is_bound = found.cap is not None or found.method == "NWJ"
    words = [
        f"{'At least' if is_bound else 'About'} {nats:.3f} nats (95% interval {low:.3f} to "
        f"{high:.3f}), from {len(pairs.rows):,} pairs.",
        f"This is a lower bound ({found.method}): a better critic might find more."
        if is_bound
        else f"This is an estimate ({found.method}), and may err either way.",
    ]
    if tight:
        words.append("Part of y is as good as a function of x, so there is no limit to the truth.")
    elif found.near_cap(AT_CAP):
        words.append(f"It is at its cap of {found.cap:.2f}, so the truth may be far more.")
    elif not low:
        words.append("No dependence was found.")
    if pairs.tied:
        words.append(f"Columns with repeated values ({pairs.tied}) count as discrete.")
    return InformationResult(
        nats=nats,
        interval=(low, high),
        saturated=tight or found.near_cap(AT_CAP),
        kind="lower bound" if is_bound else "estimate",
        method=found.method,
        cap=found.cap,
        pairs=len(pairs.rows),
        summary=" ".join(words),
    )
