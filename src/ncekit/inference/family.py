"""A user's model as a function of one flat vector of parameters."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncekit.errors import InputError

MAX_PARAMETERS = 2000
SINGLE = "params"


class Family:
    """A user's unnormalised log-density, called with its parameters as one flat vector.

    The user's parameters are an array, a dict of arrays, or a module's. Results take the same form.
    """

    def __init__(self, log_density: Callable[..., Tensor], initial: Any, shape: torch.Size) -> None:
        self.function, self.shape, self.module = log_density, shape, None
        if isinstance(log_density, nn.Module):
            self.module = copy.deepcopy(log_density).to("cpu", torch.float64).eval()
            trainable = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
            is_subset = isinstance(initial, Mapping) and initial.keys() <= trainable.keys()
            if initial is not None and not is_subset:
                raise InputError(
                    "With a module, initial_params must be None, or a dict of some of its "
                    f"parameters: {', '.join(trainable)}."
                )
            initial = trainable | dict(initial or {})
        self.is_dict = isinstance(initial, Mapping)
        try:
            parts = {
                name: torch.as_tensor(value, dtype=torch.float64).detach().cpu()
                for name, value in (initial if self.is_dict else {SINGLE: initial}).items()
            }
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"initial_params must be numbers, or a dict of them, not {initial!r}."
            ) from error
        self.shapes = {name: part.shape for name, part in parts.items()}
        self.start = torch.cat([torch.zeros(0), *(part.flatten() for part in parts.values())])
        if not 1 <= len(self.start) <= MAX_PARAMETERS:
            raise InputError(
                f"The model has {len(self.start):,} parameters, and estimate takes 1 to "
                f"{MAX_PARAMETERS:,}. Train a larger one with ncekit.losses.nce."
            )

    def __call__(self, rows: Tensor, flat: Tensor) -> Tensor:
        """Return the unnormalised log-density of rows (n, columns)."""
        points, params = rows.view(len(rows), *self.shape), self._split(flat)
        if self.module is None:
            values = self.function(points, params if self.is_dict else params[SINGLE])
        else:
            values = torch.func.functional_call(self.module, params, points)
        if not isinstance(values, Tensor) or values.shape not in ((len(rows),), (len(rows), 1)):
            got = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"log_density must give a tensor of shape ({len(rows)},) for x of shape "
                f"{tuple(points.shape)}, but gave {got}. Give one number for each point."
            )
        return values.reshape(-1).double()

    def names(self) -> list[str]:
        """Name each entry of the flat vector, as in `mean[0]`."""
        return [
            f"{name}[{','.join(map(str, index))}]" if index else str(name)
            for name, shape in self.shapes.items()
            for index in np.ndindex(*shape)
        ]

    def arrays(self, flat: Tensor) -> Any:
        """Lay a flat vector out as the initial parameters were, in NumPy arrays."""
        parts = {name: part.numpy() for name, part in self._split(flat).items()}
        return parts if self.is_dict else parts[SINGLE]

    def fitted_module(self, flat: Tensor) -> nn.Module | None:
        """Return the copy of the user's module with these parameters, or None if there is none."""
        if self.module is not None:
            self.module.load_state_dict(self._split(flat), strict=False)
        return self.module

    def _split(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat[: len(self.start)].split([shape.numel() for shape in self.shapes.values()])
        return {n: x.view(shape) for (n, shape), x in zip(self.shapes.items(), parts, strict=True)}
