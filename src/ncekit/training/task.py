"""What the loop asks of the thing that it trains."""

from typing import Protocol

from torch import Tensor
from torch.optim import Optimizer

Tensors = dict[str, Tensor]


class Diverged(Exception):
    """A step couldn't be taken, and changed nothing. The message gives the cause."""


class Task(Protocol):
    def step(self, step: int, progress: float) -> float:
        """Make update number `step`, at `progress` from 0 to 1 of the budget. Gives the loss."""

    def validate(self) -> float | None:
        """The loss on held-out data, or None to keep the latest weights whatever they are.

        It must leave training's course unchanged.
        """

    def weights(self) -> Tensors:
        """A copy of what is kept from the best step."""

    def load_weights(self, weights: Tensors) -> None: ...

    def state(self) -> Tensors:
        """All that the next step depends on."""

    def load_state(self, state: Tensors) -> None: ...


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Tensors) -> Tensors:
    """The inverse of `prefixed`, leaving out all other names."""
    head = f"{prefix}."
    return {name[len(head) :]: x for name, x in tensors.items() if name.startswith(head)}


def snapshot(tensors: Tensors) -> Tensors:
    return {name: x.detach().to("cpu", copy=True).contiguous() for name, x in tensors.items()}


def moments(optimiser: Optimizer) -> Tensors:
    """An optimiser's state, by the numbers of its parameters."""
    numbered = optimiser.state_dict()["state"].items()
    return snapshot({f"{n}.{name}": x for n, values in numbered for name, x in values.items()})


def load_moments(optimiser: Optimizer, tensors: Tensors) -> None:
    numbers = {name.partition(".")[0] for name in tensors}
    state = {int(number): under(number, tensors) for number in numbers}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
