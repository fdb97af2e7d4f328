"""Rows from every process, with their gradients sent back to their owners."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ncekit.errors import InputError

Group = Any


@dataclass(frozen=True)
class Shares:
    """How many rows each process has."""

    counts: list[int]
    group: Group

    @classmethod
    def of(cls, rows: Tensor, dim: int, group: Group) -> "Shares":
        """Every process learns every shape, so that a mismatch is an error on all of them."""
        own = torch.tensor([rows.shape[dim], _others(rows, dim)], device=rows.device)
        every = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
        dist.all_gather(every, own, group)
        counts, others = torch.stack(every).T.tolist()
        if len(set(others)) > 1:
            raise InputError(
                f"Processes may differ only in their number of rows. This one has shape "
                f"{tuple(rows.shape)}, and another differs in other dimensions."
            )
        return cls(counts, group)

    @property
    def own(self) -> slice:
        rank = dist.get_rank(self.group)
        return slice(sum(self.counts[:rank]), sum(self.counts[: rank + 1]))

    def gather(self, rows: Tensor, dim: int) -> Tensor:
        joined: Tensor = _Gather.apply(rows.movedim(dim, 0), self)
        return joined.movedim(0, dim)


def find_group(distributed: bool | Group) -> Group | None:
    """None if there is only this process."""
    if distributed is False or not (dist.is_available() and dist.is_initialized()):
        return None
    group = dist.group.WORLD if distributed is True else distributed
    return group if dist.get_world_size(group) > 1 else None


def total(values: Tensor, group: Group | None) -> Tensor:
    """The sum over processes, with no gradient."""
    values = values.detach()
    if group is not None:
        dist.all_reduce(values := values.clone(), group=group)
    return values


def joint(part: Tensor, group: Group | None) -> Tensor:
    """The sum of every process's `part`. The *mean* of their gradients is that sum's gradient."""
    if group is None:
        return part
    return total(part, group) + dist.get_world_size(group) * (part - part.detach())


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, shares: Shares) -> Tensor:
        ctx.shares = shares
        padded = rows.new_zeros(max(shares.counts), *rows.shape[1:])
        padded[: len(rows)] = rows
        every = [torch.empty_like(padded) for _ in shares.counts]
        dist.all_gather(every, padded, shares.group)
        return torch.cat([part[:count] for part, count in zip(every, shares.counts, strict=True)])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():
            raise InputError("A loss across processes has no second derivative: drop create_graph.")
        exact = torch.promote_types(upstream.dtype, torch.float32)
        summed = upstream.to(exact, memory_format=torch.contiguous_format, copy=True)
        dist.all_reduce(summed, group=ctx.shares.group)
        return summed[ctx.shares.own].to(upstream.dtype, copy=True), None


def _others(rows: Tensor, dim: int) -> int:
    return hash(tuple(rows.movedim(dim, 0).shape[1:]))
