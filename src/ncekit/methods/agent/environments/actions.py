"""From a policy's plain actions to those that an environment accepts."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ncekit.errors import InputError

MAX_OUTPUTS = 1 << 14


@dataclass(frozen=True)
class ActionSpace:
    """An action space, in which each number runs from `low` to `high`. Integers are choices."""

    shape: tuple[int, ...]
    dtype: str
    low: list[float]
    high: list[float]

    def __post_init__(self) -> None:
        if (
            np.dtype(self.dtype).kind not in "biuf"
            or min(self.shape, default=1) < 1
            or not len(self.low) == len(self.high) == math.prod(self.shape)
            or (self.spans < 0).any()
        ):
            raise InputError("The action space is empty or impossible. Check the environment.")
        if (outputs := (self.spans + 1).sum() if self.discrete else len(self.low)) > MAX_OUTPUTS:
            raise InputError(
                f"The action space needs {outputs:,.0f} outputs, and the limit is "
                f"{MAX_OUTPUTS:,}. Make it smaller with a wrapper."
            )

    @classmethod
    def of(cls, space: Space[Any]) -> "ActionSpace":
        """Describe one of Gymnasium's spaces, or fail if an agent can't use it."""
        bounds: tuple[Any, Any]
        if isinstance(space, spaces.Discrete):
            bounds = space.start, space.start + space.n - 1
        elif isinstance(space, spaces.MultiDiscrete):
            bounds = space.start, space.start + space.nvec - 1
        elif isinstance(space, spaces.MultiBinary):
            bounds = np.zeros(space.shape), np.ones(space.shape)
        elif isinstance(space, spaces.Box) and space.is_bounded():
            bounds = space.low, space.high
        else:
            kind = type(space).__name__ + " without bounds" * isinstance(space, spaces.Box)
            raise InputError(
                f"The action space is a {kind}, which an agent can't use. It takes Discrete, "
                "MultiDiscrete, MultiBinary and a bounded Box. Convert it with a wrapper."
            )
        low, high = (np.ravel(x).astype(float).tolist() for x in bounds)
        return cls(tuple(map(int, space.shape or ())), str(space.dtype), low, high)

    @property
    def discrete(self) -> bool:
        """Whether the actions are integers."""
        return np.dtype(self.dtype).kind != "f"

    @property
    def spans(self) -> Any:
        """The distance from `low` to `high`, for each number."""
        return np.subtract(self.high, self.low)

    def plain(self) -> Space[Any]:
        """Return the policy's own space: choices from 0, or numbers from −1 to 1."""
        if not self.discrete:
            return spaces.Box(-1, 1, (len(self.low),))
        counts = self.spans.astype(int) + 1
        return spaces.MultiDiscrete(counts) if len(counts) > 1 else spaces.Discrete(counts[0])

    def convert(self, plain: Any) -> Any:
        """Convert one of the policy's actions to the environment's."""
        if self.discrete and not self.shape:
            return int(self.low[0] + plain)
        values = self.low + (plain if self.discrete else (plain + 1) / 2 * self.spans)
        return np.clip(values, self.low, self.high).astype(self.dtype).reshape(self.shape)

    def describe(self) -> str:
        """Say in a few words what an action is."""
        if self.discrete and len(self.low) == 1:
            return f"one of {self.spans[0] + 1:,.0f}"
        kind = "discrete value" if self.discrete else "number"
        return f"{len(self.low):,} {kind}{'s' * (len(self.low) > 1)}"
