"""A user's model as a function of one flat vector of parameters, and its derivatives."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncekit.errors import InputError
from ncekit.nce.points import Observations

MAX_PARAMETERS, MAX_LABELLED, TRIED = 2000, 200, 37
SINGLE = "params"


class Family:
    """A user's unnormalised log-density, called with its parameters as one flat vector.

    The user's parameters are an array, a dict of arrays, or a module's. Results take the same form.
    """

    if_improper = "Check for a missing term or a wrong sign, or state support=(low, high)."
    """What to tell the user if the fitted density can't be normalised."""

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

    def __call__(self, rows: Tensor, flat: Tensor, covariates: Tensor | None = None) -> Tensor:
        """Return the unnormalised log-density of rows (n, columns)."""
        points, params = rows.view(len(rows), *self.shape), self._split(flat)
        inputs = (points,) if covariates is None else (points, covariates)
        if self.module is None:
            values = self.function(*inputs, params if self.is_dict else params[SINGLE])
        else:
            values = torch.func.functional_call(self.module, params, inputs)
        if not isinstance(values, Tensor) or values.shape not in ((len(rows),), (len(rows), 1)):
            got = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"log_density must give a tensor of shape ({len(rows)},) for "
                f"{_shapes(*inputs)}, but gave {got}. Give one number for each point. "
                "A table of one column has the shape (n, 1), and a column alone (n,)."
            )
        return values.reshape(-1).double()

    def check(self, data: Observations) -> None:
        """Try the function on a few rows, where a wrong broadcast costs no memory."""
        rows, x = data.rows[:TRIED].clone(), data.covariates
        x = x if x is None else x[:TRIED].clone()
        try:
            values = self(rows, self.start.clone().requires_grad_(), x)
        except (TypeError, RuntimeError, IndexError, KeyError) as error:
            form = "(x, params)" if x is None else "(y, x, params)"
            names = ", ".join(data.covariate_names)
            columns = f" x is a tensor, whose columns are {names}." if names else ""
            raise InputError(
                f"log_density failed on {_shapes(data.points[:TRIED], x)}, the first rows: "
                f"{error}. It must take {form}, be written in PyTorch, and work for any number of "
                "rows, so give whatever differs by row as covariates." + columns
            ) from error
        if not values.requires_grad:
            raise InputError("log_density doesn't depend on its parameters. Write it in PyTorch.")

    def names(self, labels: Sequence[str] = ()) -> list[str]:
        """Name each entry of the flat vector, as in `mean[0]`, or by its label if it has one."""
        names: list[str] = []
        for name, shape in self.shapes.items():
            entries = zip_longest(
                np.ndindex(*shape), labels[len(names) : len(names) + shape.numel()]
            )
            places = [(list(map(str, index)), label) for index, label in entries]
            forms = (
                [[*x[:-1], label or x[-1]] if x else x for x, label in places],
                [[label or x[0], *x[1:]] if x else x for x, label in places],
                [x for x, _ in places],
            )
            form = next(x for x in forms if len(set(map(tuple, x))) == len(x))
            names += [f"{name}[{','.join(x)}]" if x else str(name) for x in form]
        return names

    def labels(self, data: Observations, flat: Tensor) -> list[str]:
        """Label each entry with the covariates without which it has no effect."""
        if data.covariates is None or not 0 < len(data.covariate_names) <= MAX_LABELLED:
            return []
        flat, rows, x = flat.clone().requires_grad_(), data.rows, data.covariates
        weights = torch.arange(1, len(rows) + 1).double().sin()

        def acts(x: Tensor) -> Tensor:
            return gradient(self(rows.clone(), flat, x), [flat], weights) != 0

        needs, usual = [], acts(x.clone())
        for number, name in enumerate(data.covariate_names):
            zeroed = x.reshape(len(x), -1).index_fill(1, torch.tensor(number), 0).view_as(x)
            with suppress(ValueError, RuntimeError):  # Such as a covariate that is a scale.
                needs.append((name, usual & ~acts(zeroed)))
        return [":".join(name for name, x in needs if x[n]) for n in range(len(self.start))]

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


def gradient(
    output: Tensor, inputs: Sequence[Tensor], weights: Tensor | None = None, graph: bool = False
) -> Tensor:
    """Return the flat gradient of `output` times `weights`. With `graph` it is differentiable."""
    if not output.requires_grad:
        return torch.cat([torch.zeros_like(x).flatten() for x in inputs])
    # Passing the weights to `grad` would import SymPy, which takes longer than a small fit.
    total = output if weights is None else (output * weights).sum()
    parts = torch.autograd.grad(
        total, inputs, retain_graph=True, create_graph=graph, materialize_grads=True
    )
    return torch.cat([part.flatten() for part in parts])


def jacobian(output: Tensor, theta: Tensor) -> Tensor:
    """Return the Jacobian, (*output.shape, parameters), in one pass for each parameter.

    A weighted gradient is linear in its weights, so differentiating by them gives a column.
    """
    weights = torch.zeros_like(output, requires_grad=True)
    weighted = gradient(output, [theta], weights, graph=True)
    return torch.stack([gradient(x, [weights]) for x in weighted]).T.reshape(*output.shape, -1)


def hessian(output: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    return torch.stack([gradient(x, inputs) for x in gradient(output, inputs, graph=True)])


def _shapes(points: Tensor, covariates: Tensor | None = None) -> str:
    if covariates is None:
        return f"x of shape {tuple(points.shape)}"
    return f"y of shape {tuple(points.shape)} and x of shape {tuple(covariates.shape)}"
