"""Tests of parameters: Wald's, from equations in words, and of one model within another."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ncekit.data.recordings import Numbers
from ncekit.data.spelling import short_list
from ncekit.errors import InputError
from ncekit.nce.family import jacobian
from ncekit.nce.goodness import chi_squared_tail

OPERATIONS: dict[Any, Callable[..., Tensor]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    "exp": torch.exp,
    "log": torch.log,
}
MAX_LENGTH = 100_000


@dataclass(frozen=True)
class Significance:
    """The result of a test.

    Attributes:
        statistic: It is chi-squared if the hypothesis is true.
        df: Its degrees of freedom.
        p_value: The chance of a statistic as large, if the hypothesis is true.
    """

    statistic: float
    df: int
    p_value: float

    @classmethod
    def _of(cls, statistic: float, df: int) -> "Significance":
        return cls(statistic, df, chi_squared_tail(statistic, df))


@dataclass(frozen=True)
class Deviance:
    """Twice the summed loss, with what decides whether two of them can be compared."""

    value: float
    rank: int
    data: str
    noise: str | None
    """Hashes. The noise's is "" if it doesn't matter, and None if the loss is no likelihood."""
    terms: frozenset[str]
    """The covariates that its parameters act on, where they have names."""

    def test(self, other: "Deviance") -> Significance:
        small, large = sorted([self, other], key=lambda x: x.rank)
        if small.noise is None or large.noise is None:
            raise InputError("This fit's loss is no likelihood. Test the larger model with wald.")
        if small.data != large.data:
            raise InputError(
                "The two were fitted to different data. Rows with gaps are left out of each fit, "
                "so drop those first."
            )
        if small.noise != large.noise:
            raise InputError(
                "The two were fitted against different noise. Give both the same noise, such as "
                'noise="mixture", and the same num_noise, support and seed.'
            )
        if small.rank == large.rank or small.value < large.value - 0.5:
            raise InputError("Neither model is a special case of the other. Compare by criterion.")
        if large.terms and (apart := sorted(small.terms - large.terms)):
            raise InputError(
                f"Only the smaller model has {short_list(apart)}, so it may be no special case of "
                "the larger. If it is one, test its equations with wald. If not, use criterion."
            )
        return Significance._of(max(0.0, small.value - large.value), large.rank - small.rank)


def wald(
    equations: str, places: Mapping[str, list[int]], values: Numbers, covariance: Numbers
) -> Significance:
    """`places` has the entries of `values` that each name stands for."""
    theta, used = torch.tensor(values, requires_grad=True), list[list[int]]()

    def numbered(match: re.Match[str]) -> str:
        used.append(places[match[0] if match[0] in places else match[0].replace(", ", ",")])
        return f"_{len(used) - 1}"

    def value(node: ast.expr) -> Tensor:
        match node:
            case ast.Name(name) if name[0] == "_":
                return theta[used[int(name[1:])]]
            case ast.Constant(int(number) | float(number)):
                return theta.new_tensor([number])
            case ast.BinOp(left, operation, right):
                return OPERATIONS[type(operation)](value(left), value(right))
            case ast.UnaryOp(operation, operand):
                return OPERATIONS[type(operation)](value(operand))
            case ast.Call(ast.Name(name), [argument], []):
                return OPERATIONS[name](value(argument))
        raise ValueError(node)

    names = (re.escape(x).replace(",", ", ?") for x in sorted(places, key=len, reverse=True))
    text = re.sub(rf"(?<![\w.\[])(?:{'|'.join(names)})(?![\w\[])", numbered, equations[:MAX_LENGTH])
    try:
        gaps = []
        for equation in ast.parse(f"[{re.sub('=+', '==', text)}]", mode="eval").body.elts:  # type: ignore[attr-defined]
            sides = [equation.left, *equation.comparators]
            if not all(isinstance(x, ast.Eq) for x in equation.ops):
                raise ValueError(equation)
            gaps += [value(side) - value(sides[-1]) for side in sides[:-1]]
        gap = torch.cat(gaps)
    except (SyntaxError, ValueError, AttributeError, LookupError, RuntimeError) as error:
        raise InputError(
            f"Can't read {equations!r}. Write equations such as 'a = 0' or 'a = 2 * b, c = 1', in "
            f"these names: {short_list(places)}."
        ) from error
    slopes = jacobian(gap, theta)
    involved = (slopes != 0).any(0)
    spread = (
        slopes[:, involved]
        @ torch.tensor(covariance)[involved][:, involved]
        @ slopes[:, involved].T
    )
    if not (scale := spread.diagonal().sqrt()).gt(0).all() or not math.isfinite(spread.sum()):
        raise InputError(f"Each equation of {equations!r} needs parameters with standard errors.")
    sizes, vectors = torch.linalg.eigh(spread / scale / scale[:, None])
    gaps_along, is_free = gap.detach() / scale @ vectors, sizes > 1e-10
    if (gaps_along[~is_free].abs() > 1e-4).any():
        raise InputError(f"The equations {equations!r} contradict or restate each other. Drop one.")
    z = gaps_along[is_free] / sizes[is_free].sqrt()
    return Significance._of(float(z @ z), len(z))
