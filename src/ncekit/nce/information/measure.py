"""Mutual information between two sets of columns, perhaps given a third."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from ncekit.errors import InputError, warn
from ncekit.nce.information import counts
from ncekit.nce.information.figure import Figure
from ncekit.nce.information.learned import learn_information
from ncekit.nce.information.neighbours import CONFOUNDED, CONFOUNDED_REMEDY, is_confounded
from ncekit.nce.information.order import RowOrder
from ncekit.nce.information.permutation import LEVEL, p_value, shuffled_statistics
from ncekit.nce.information.serial import REMEDY, TOO_SLOW, Draws, independent_draws
from ncekit.nce.information.settings import Method
from ncekit.nce.information.sides import Side, paired, read_side, warn_of_rare
from ncekit.settings import Between, check
from ncekit.training.hardware import seeded

AT_CAP = 1.0
"""In nats below log N: where InfoNCE shows mostly its cap."""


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
        pairs: How many pairs were used. Of a series, only those far enough apart are.
        summary: The result and its caveats, in sentences.
        p_value: From a permutation test of whether there is any dependence. It is at least 0.001.
        of_innovations: Whether both sides drift or cycle, so that the figure is between the parts
            of them that their own past doesn't predict.
    """

    nats: float
    interval: tuple[float, float]
    saturated: bool
    kind: Literal["lower bound", "estimate"]
    method: str
    cap: float | None
    pairs: int
    summary: str
    p_value: float
    of_innovations: bool = False


def mutual_information(
    x: Any, y: Any, seed: int = 0, *, method: Method = "auto", given: Any = None
) -> InformationResult:
    """Measure the mutual information between paired samples of x and y.

    Args:
        x: An array (n,) or (n, columns), a data frame, or a table's path, of numbers or words.
        y: The same, with a row for each row of x. Keep the rows of a series in order.
        seed: Seeds the folds, the critics and the test. The global generators are left alone.
        method: "counts", "infonce", "nwj", "dv" (Donsker-Varadhan), "smile", or "entropy" for a
            difference of fitted entropies. "auto" counts where at most one column is continuous, or
            with `given` one on each side. Otherwise it is the better InfoNCE bound of two critics,
            or "entropy" near its cap.
        given: More columns. The result is then what x tells of y beyond what these do.

    Returns:
        An `InformationResult`, with the figure in `nats`, its `interval`, a `p_value` and a
            `summary`.

    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> print(mutual_information(x, x + noise).summary)  # doctest: +SKIP
    """
    third = [] if given is None else read_side("given", given)
    return measure(read_side("x", x), read_side("y", y), third, RowOrder(), method, seed)


def measure(
    x: Side, y: Side, given: Side, order: RowOrder, method: Method, seed: int
) -> InformationResult:
    check("method", method, Method)
    check("seed", seed, Annotated[int, Between(0)])
    if not x or not y:
        raise InputError("Name at least one column for each of --x and --y.")
    with seeded(seed) as rng:
        (x, y, given), rows = paired("x and y", [x, y, given], rng)
        warn_of_rare(x + y)
        if constant := [c.name for c in x + y if not np.ptp(c.values) and c.levels != [""]]:
            warn(f"Constant, and so without information: {', '.join(constant)}.")
        if not (ways := independent_draws(Draws(x, y, given), order.take(rows), rng)):
            raise InputError(f"x and y have {TOO_SLOW}. {REMEDY}")
        draws, statistics = shuffled_statistics(ways, rng)
        sides = draws.sides
        if p_value(statistics) < LEVEL and is_confounded(*sides, rng):
            raise InputError(f"x and y are {CONFOUNDED}. {CONFOUNDED_REMEDY}")
        if method == "counts" or (method == "auto" and counts.suits(*sides)):
            figure = counts.count_information(*sides, rng)
        else:
            figure = learn_information(*sides, method, rng)
    return _result(figure, p_value(statistics), draws)


def _result(found: Figure, chance: float, draws: Draws) -> InformationResult:
    nats, (low, high) = found.values(draws.drift)
    words = [
        f"{'At least' if found.is_bound else 'About'} {nats:.3f} nats"
        + " beyond what is given" * bool(draws.given)
        + f" (95% interval {low:.3f} to {high:.3f}), from {len(draws):,} pairs.",
        f"This is a lower bound ({found.method}): a better critic might find more."
        if found.is_bound
        else f"This is an estimate ({found.method}), and may err either way.",
    ]
    if draws.are_innovations:
        words.append(
            "Both sides drift or cycle, so it is between their innovations: what their own past "
            "doesn't predict."
        )
    if draws.stride > 1:
        words.append(f"Neighbouring rows are alike, so the pairs are {draws.stride:,} rows apart.")
    if found.is_tight:
        words.append("Part of y is as good as a function of x, so there is no limit to the truth.")
    elif found.near_cap(AT_CAP):
        words.append(f"It is at its cap of {found.cap:.2f}, so the truth may be far more.")
    test = f"(p = {chance:.2g}, by permutation)."
    if chance < 0.05:
        words.append(f"The dependence is beyond chance {test}")
    else:
        words.append(f"{'It may be chance' if low else 'No dependence was found'} {test}")
    return InformationResult(
        nats=nats,
        interval=(low, high),
        saturated=found.is_tight or found.near_cap(AT_CAP),
        kind="lower bound" if found.is_bound else "estimate",
        method=found.method,
        cap=found.cap,
        pairs=len(draws),
        summary=" ".join([*words, *found.remarks]),
        p_value=chance,
        of_innovations=draws.are_innovations,
    )
