"""Keys of earlier batches, as more negatives."""

from typing import Annotated

import torch
from torch import Tensor, nn

from ncekit.errors import InputError
from ncekit.losses.distributed import Group, RowCounts, find_group
from ncekit.settings import Between, check


class KeyQueue(nn.Module):
    """A queue of the latest keys, to use as negatives, as in MoCo (He et al., 2020).

    The keys are part of its `state_dict`. Pass `keys` to `info_nce` as `negatives`.

    Args:
        size: How many keys to keep.
        width: The width of a key.
        distributed: True or a process group, to keep the keys of every process.

    >>> queue = KeyQueue(size=4, width=1)
    >>> for batch in torch.arange(6.0).view(2, 3, 1):
    ...     queue.push(batch)
    >>> queue.keys.flatten().tolist()
    [2.0, 3.0, 4.0, 5.0]
    """

    rows: Tensor
    count: Tensor

    def __init__(self, size: int, width: int, *, distributed: bool | Group = False) -> None:
        super().__init__()
        check("size", size, Annotated[int, Between(1)])
        self.distributed = distributed
        self.register_buffer("rows", torch.zeros(size, width))
        self.register_buffer("count", torch.zeros((), dtype=torch.long))

    @property
    def keys(self) -> Tensor:
        """The keys (up to size, width), oldest first. A later `push` leaves this tensor alone."""
        return self.rows[len(self.rows) - int(self.count) :]

    @torch.no_grad()
    def push(self, keys: Tensor) -> None:
        """Add keys to the queue, without their gradient, and drop the oldest beyond its size.

        Args:
            keys: (n, width). With `distributed`, those of every process are added.
        """
        size, width = self.rows.shape
        if keys.shape[1:] != (width,):
            raise InputError(f"Expected keys of shape (n, {width}), got {tuple(keys.shape)}.")
        if (group := find_group(self.distributed)) is not None:
            keys = RowCounts.of(keys, 0, group).gather(keys, 0)
        self.rows = torch.cat([self.rows[len(keys) :], keys[-size:].to(self.rows)])
        self.count = (self.count + len(keys)).clamp(max=size)
