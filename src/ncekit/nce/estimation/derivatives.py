"""Jacobians with few columns, by PyTorch's plain backward pass, which every operation has."""

from collections.abc import Sequence

import torch
from torch import Tensor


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
