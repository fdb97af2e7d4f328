"""The waveform encoder of the 2018 paper, as few and large matrix products."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from ncekit.data.frontends import Waveform
from ncekit.losses.engine.products import product

# Numbers in the input of one piece of a layer on a CPU: its working memory is three times that.
PIECE = 1 << 23


class WaveformEncoder(nn.Module):
    """Five strided convolutions with ReLU, padded on the left alone.

    Each kernel is twice its stride. So with channels last, and `stride` steps side by side in a
    row, a layer is y[t] = A x[t] + B x[t + 1].
    """

    STRIDES = (5, 4, 2, 2, 2)
    # The strides multiply to the hop of 160 samples, and a frame's receptive field is 465.
    HOP, HISTORY = Waveform.hop, Waveform.HISTORY

    def __init__(self, width: int) -> None:
        super().__init__()
        first, *others = self.STRIDES
        self.first = nn.Linear(2 * first, width)
        nn.init.kaiming_normal_(self.first.weight)
        nn.init.zeros_(self.first.bias)
        self.weights = nn.ParameterList(
            torch.randn(2, width, stride * width) / (stride * width) ** 0.5 for stride in others
        )
        self.biases = nn.ParameterList(torch.zeros(width) for _ in others)

    def forward(self, frames: Tensor) -> Tensor:
        time, stride, device = frames.shape[1], self.STRIDES[0], frames.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        samples = F.pad(frames.flatten(1), (self.HISTORY, time % 2 * self.HOP))
        x = F.pad(samples.unfold(1, 2 * stride, stride), (0, 1), value=1.0).to(dtype)
        lift: Tensor | None = torch.cat([self.first.weight.T, self.first.bias[None]])
        with torch.autocast(device, enabled=False):
            for weight, bias in zip(self.weights, self.biases, strict=True):
                x, lift = _Layer.apply(x, lift, weight, bias), None
        return x[:, :time]


class _Layer(torch.autograd.Function):
    """A layer and its ReLU, with three products for each two outputs in place of four.

        y₀ = A (x₀ − x₁) + (A + B) x₁        y₁ = B (x₂ − x₁) + (A + B) x₁

    With `lift`, the input is relu(x @ lift). That is the first layer, whose output is so large and
    so cheap that making it twice is faster than keeping it.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, lift: Tensor | None, weight: Tensor, bias: Tensor) -> Tensor:
        width, size = weight.shape[1:]
        matrices = (*weight.to(x.dtype), torch.add(*weight).to(x.dtype))
        y = x.new_empty(len(x), x.shape[1] * width // size // 2, 2, width)
        for rows, _, parts, _ in _pieces(x, lift, width, size):
            early, late, shared = (
                product(part.flatten(0, 1), matrix.T).view_as(y[rows, :, 0])
                for part, matrix in zip(parts, matrices, strict=True)
            )
            shared.add_(bias.to(x.dtype))
            torch.add(early, shared, out=y[rows, :, 0])
            torch.add(late, shared, out=y[rows, :, 1])
        y = y.flatten(1, 2).relu_()
        ctx.save_for_backward(x, lift, y, *matrices)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, lift, y, *matrices = ctx.saved_tensors
        width, size = matrices[0].shape
        dtype = torch.promote_types(x.dtype, torch.float32)
        weights, bias = x.new_zeros(3, width, size, dtype=dtype), x.new_zeros(width, dtype=dtype)
        x_gradient = torch.empty_like(x) if ctx.needs_input_grad[0] else None
        lift_gradient = None if lift is None else torch.zeros_like(lift)
        for rows, blocks, parts, back in _pieces(x, lift, width, size):
            pairs = _relu_backward(upstream[rows], y[rows], torch.empty_like(y[rows]))
            first, second = pairs.view(-1, 2, width).unbind(1)
            gradients = (first.contiguous(), second.contiguous(), first + second)
            bias += gradients[2].sum(0, dtype=dtype)
            made = []
            for total, grad, part, matrix in zip(weights, gradients, parts, matrices, strict=True):
                total += product(grad.T, part.flatten(0, 1))
                made.append(product(grad, matrix, part.flatten(0, 1)).view_as(part))
            early, late, shared = made
            if lift is None and x_gradient is not None:
                back = x_gradient[rows].view_as(blocks)
            back[:, 0], back[:, -1] = early[:, 0], late[:, -1]
            torch.add(early[:, 1:], late[:, :-1], out=back[:, 2:-1:2])
            torch.sub(shared.sub_(early), late, out=back[:, 1::2])
            if lift_gradient is not None:
                back = _relu_backward(back, blocks, back).view(-1, width)
                lift_gradient += x[rows].flatten(0, 1).T @ back
                if x_gradient is not None:
                    x_gradient[rows] = (back @ lift.T.to(x.dtype)).view_as(x[rows])
        return x_gradient, lift_gradient, weights[:2].add_(weights[2]), bias


def _pieces(
    x: Tensor, lift: Tensor | None, width: int, size: int
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Yield some rows, their input in blocks, its x₀ − x₁, x₂ − x₁ and x₁, and gradient memory.

    All pieces use the same memory, since fresh pages cost as much as the sums that fill them.
    """
    step = min(len(x), max(1, PIECE // (x.shape[1] * width)) if x.is_cpu else len(x))
    count = x.shape[1] * width // size
    lifted, spare = (x.new_empty(step * (lift is not None), count, size) for _ in range(2))
    buffer = x.new_empty(3, step, count // 2, size)
    for first in range(0, len(x), step):
        rows = slice(first, first + step)
        piece = x[rows]
        if lift is not None:
            out = lifted[: len(piece)].view(len(piece), -1, width)
            piece = torch.matmul(piece, lift.to(x.dtype), out=out).relu_()
        blocks, parts = piece.view(len(piece), count, size), buffer[:, : len(piece)]
        parts[2] = blocks[:, 1::2]
        torch.sub(blocks[:, :-1:2], parts[2], out=parts[0])
        torch.sub(blocks[:, 2::2], parts[2], out=parts[1])
        yield rows, blocks, parts, spare[: len(piece)]


def _relu_backward(gradient: Tensor, output: Tensor, out: Tensor) -> Tensor:
    torch.ops.aten.threshold_backward(gradient, output, 0, grad_input=out)
    return out
