"""Gradient caching: training an encoder on a batch that doesn't fit in memory."""

from contextlib import nullcontext
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ncekit.errors import InputError
from ncekit.settings import Between, check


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
