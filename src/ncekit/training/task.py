"""The interface between the training loop and what it trains."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer


Tensors = dict[str, "Tensor"]
T = TypeVar("T")


class Diverged(Exception):
    """A step couldn't be taken, and changed nothing. The message gives the cause."""


class Task(Protocol):
    """What the loop trains: it takes steps, validates, and saves and loads its state."""

    def step(self, step: int, progress: float) -> float:
        """Make update number `step`, at `progress` from 0 to 1 of the budget. Return the loss."""

    def validate(self) -> float | None:
        """Return the loss on held-out data, or None to keep the latest weights in any case.

        It must leave training's course unchanged.
        """

    def weights(self) -> Tensors:
        """Return a copy of the weights, which the loop keeps from the best step."""

    def load_weights(self, weights: Tensors) -> None: ...

    def state(self) -> Tensors:
        """Return all that the next step depends on."""

    def load_state(self, state: Tensors) -> None: ...


def prefixed(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    """Put `prefix` and a dot before each tensor's name."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    """Return the tensors whose names begin with `prefix` and a dot, without that beginning."""
    head = f"{prefix}."
    return {name[len(head) :]: x for name, x in tensors.items() if name.startswith(head)}


def snapshot(tensors: Tensors) -> Tensors:
    """Copy tensors to the CPU, detached and contiguous."""
    return {name: x.detach().to("cpu", copy=True).contiguous() for name, x in tensors.items()}


def moments(optimiser: "Optimizer") -> Tensors:
    """Return a copy of an optimiser's state, named by the numbers of its parameters."""
    numbered = optimiser.state_dict()["state"].items()
    return snapshot({f"{n}.{name}": x for n, values in numbered for name, x in values.items()})


def load_moments(optimiser: "Optimizer", tensors: Tensors) -> None:
    """Load what `moments` returned into an optimiser."""
    numbers = {name.partition(".")[0] for name in tensors}
    state = {int(number): under(number, tensors) for number in numbers}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
