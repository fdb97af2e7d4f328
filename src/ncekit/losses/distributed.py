"""Losses across processes: gather every process's keys, and send the gradients back."""

import os
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ncekit.errors import InputError
from ncekit.losses.engine import Contrast

Group = Any


@dataclass(frozen=True)
class RowCounts:
    """The number of rows that each process of a group has, which is needed to gather them."""

    counts: list[int]
    group: Group

    @classmethod
    def of(cls, rows: Tensor, dim: int, group: Group) -> "RowCounts":
        """Exchange the processes' sizes along `dim`.

        Every process learns every shape, so that a mismatch is an error on all of them.
        """
        sizes = torch.tensor([rows.shape[dim], _hash_other_sizes(rows, dim)], device=rows.device)
        every = [torch.empty_like(sizes) for _ in range(dist.get_world_size(group))]
        dist.all_gather(every, sizes, group)
        counts, others = torch.stack(every).T.tolist()
        if len(set(others)) > 1:
            raise InputError(
                f"Processes may differ only in their number of rows. This one has shape "
                f"{tuple(rows.shape)}, and another differs in other dimensions."
            )
        return cls(counts, group)

    @property
    def local_rows(self) -> slice:
        """Where this process's rows lie among the gathered ones."""
        rank = dist.get_rank(self.group)
        return slice(sum(self.counts[:rank]), sum(self.counts[: rank + 1]))

    def gather(self, rows: Tensor, dim: int) -> Tensor:
        """Concatenate all processes' `rows` along `dim`. Gradients flow back to their owners."""
        joined: Tensor = _Gather.apply(rows.movedim(dim, 0), self)
        return joined.movedim(0, dim)


def find_group(distributed: bool | Group) -> Group | None:
    """Return the process group that `distributed` names, or None if this process is alone."""
    if distributed is False:
        return None
    if not (dist.is_available() and dist.is_initialized()):
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise InputError(
                "This is one of several processes, and they have no group to share keys in. "
                "Call torch.distributed.init_process_group first, or drop distributed."
            )
        return None
    group = dist.group.WORLD if distributed is True else distributed
    return group if dist.get_world_size(group) > 1 else None


def gather_keys(contrast: Contrast, group: Group | None) -> Contrast:
    """Return a contrast of this process's queries with the keys of every process."""
    if group is None:
        return contrast
    counts = RowCounts.of(contrast.keys, -2, group)
    first, keys = counts.local_rows.start, counts.gather(contrast.keys, -2)
    gathered = contrast.map_fields(("bias", "key_ids", "excluded"), lambda x: counts.gather(x, -1))
    shifted = gathered.map_fields(("targets", "self_keys"), lambda x: x + first)
    return shifted._replace(keys=keys)


def all_sum(values: Tensor, group: Group | None) -> Tensor:
    """Sum `values` over the processes, with no gradient."""
    values = values.detach()
    if group is not None:
        dist.all_reduce(values := values.clone(), group=group)
    return values


def joint_loss(part: Tensor, group: Group | None) -> Tensor:
    """Sum the processes' parts of a loss, so that the *mean* of their gradients is the sum's."""
    if group is None:
        return part
    return all_sum(part, group) + dist.get_world_size(group) * (part - part.detach())


class _Gather(torch.autograd.Function):
    """An all-gather of unequal numbers of rows, whose backward pass sums their gradients."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, layout: RowCounts) -> Tensor:
        ctx.layout = layout
        padded = rows.new_zeros(max(layout.counts), *rows.shape[1:])
        padded[: len(rows)] = rows
        every = [torch.empty_like(padded) for _ in layout.counts]
        dist.all_gather(every, padded, layout.group)
        return torch.cat([part[:count] for part, count in zip(every, layout.counts, strict=True)])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():
            raise InputError("A loss across processes has no second derivative: drop create_graph.")
        dtype = torch.promote_types(upstream.dtype, torch.float32)
        summed = upstream.to(dtype, memory_format=torch.contiguous_format, copy=True)
        dist.all_reduce(summed, group=ctx.layout.group)
        return summed[ctx.layout.local_rows].to(upstream.dtype, copy=True), None


def _hash_other_sizes(rows: Tensor, dim: int) -> int:
    return hash(tuple(rows.movedim(dim, 0).shape[1:]))
