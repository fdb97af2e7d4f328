"""More negatives than a batch in memory has: a queue of earlier keys, and gradient caching."""

from contextlib import nullcontext
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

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


class GradientCache(nn.Module):
    """Runs `encoder` on `chunk_size` rows at a time, and keeps only its outputs (Gao et al., 2021).

    The backward pass runs each chunk again, with the same dropout and autocast. So the loss sees
    the whole batch, and memory holds one chunk's activations. Batch norm sees a chunk as its batch.

    Args:
        encoder: A module that returns one tensor, with a row for each row of its inputs.
        chunk_size: How many rows the encoder takes at once.

    >>> GradientCache(nn.Linear(4, 2), chunk_size=32)(torch.ones(100, 4)).shape
    torch.Size([100, 2])
    """

    def __init__(self, encoder: nn.Module, chunk_size: int) -> None:
        super().__init__()
        check("chunk_size", chunk_size, Annotated[int, Between(1)])
        self.encoder, self.chunk_size = encoder, chunk_size

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        """Encode a batch in chunks.

        Args:
            *inputs: The encoder's arguments. Every tensor is split along its first dimension.
            **named: Its keyword arguments, which are split likewise.

        Returns:
            The encoder's outputs for the whole batch.
        """
        tensors = [x for x in (*inputs, *named.values()) if isinstance(x, Tensor)]
        if len(sizes := {x.shape[:1] for x in tensors}) != 1 or sizes == {()}:
            shapes = [tuple(x.shape) for x in tensors]
            raise InputError(f"Expected tensors with one batch size first, got shapes {shapes}.")
        chunks = []
        for first in range(0, max(1, len(tensors[0])), self.chunk_size):
            rows = slice(first, first + self.chunk_size)
            parts = [x[rows] if isinstance(x, Tensor) else x for x in (*inputs, *named.values())]
            chunks.append(
                checkpoint(
                    self._encode,
                    list(named),
                    *parts,
                    use_reentrant=False,
                    context_fn=lambda: (nullcontext(), _CopiedBuffers(self.encoder)),
                )
            )
        return torch.cat(chunks)

    def _encode(self, names: list[str], *parts: Any) -> Tensor:
        split = len(parts) - len(names)
        output = self.encoder(*parts[:split], **dict(zip(names, parts[split:], strict=True)))
        if not isinstance(output, Tensor):
            raise InputError(f"The encoder must give one tensor, not a {type(output).__name__}.")
        # A view, such as the first token's state, would keep all that it is a view of.
        return output.clone()


class _CopiedBuffers:
    """Gives a chunk's second run copies of the buffers, so that batch norm counts it once."""

    def __init__(self, encoder: nn.Module) -> None:
        self.encoder = encoder

    def __enter__(self) -> None:
        modules = self.encoder.modules()
        self.buffers = [(m, *named) for m in modules for named in m.named_buffers(recurse=False)]
        for module, name, buffer in self.buffers:
            setattr(module, name, buffer.clone())

    def __exit__(self, *_: object) -> None:
        for module, name, buffer in self.buffers:
            setattr(module, name, buffer)
