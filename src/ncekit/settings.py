"""Checks that read a setting's allowed values from its declaration."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from ncekit.errors import InputError

# Choices that both a module of `ncekit.nn` and a method's flags offer.
NegativesFrom = Literal["window", "recording", "batch", "mixed"]
WordObjective = Literal["ranking", "binary", "sampled-softmax", "softmax"]
Features = Literal["c", "z"]
"""Which output of a network of sequences is taken: its context, or its latent."""


@dataclass(frozen=True)
class Between:
    """The range that a number must lie in, both ends included, for use in `Annotated`."""

    low: float
    high: float = math.inf

    def __str__(self) -> str:
        low, high = f"{self.low:,}", f"{self.high:,}"
        return f"of at least {low}" if self.high == math.inf else f"from {low} to {high}"


def names_of(declaration: type) -> set[str]:
    """Return the names of a dataclass's fields."""
    return {field.name for field in fields(declaration)}


def check_fields(values: object, declaration: type) -> None:
    """Check the attributes of `values` that the dataclass `declaration` declares."""
    for name, hint in get_type_hints(declaration, include_extras=True).items():
        check(name, getattr(values, name), hint)


def check(name: str, value: Any, hint: Any) -> None:
    """Check a choice (`Literal`) or a number (`Annotated` with `Between`), optional or not."""
    hint, limits = get_args(hint) if get_origin(hint) is Annotated else (hint, None)
    types = (hint,) if get_origin(hint) in (None, Literal) else get_args(hint)
    if value is None and type(None) in types:
        return
    if get_origin(types[0]) is Literal and value not in get_args(types[0]):
        raise InputError(f"{name} must be one of {', '.join(get_args(types[0]))}, not {value!r}.")
    if limits is not None:
        kind, noun = (Integral, "whole number") if types[0] is int else (Real, "number")
        if not (isinstance(value, kind) and limits.low <= value <= limits.high) or (
            value == math.inf
        ):
            raise InputError(f"{name} must be a {noun} {limits}, not {value!r}.")
