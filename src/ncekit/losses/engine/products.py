"""Matrix products by the fastest route that the processor has."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

# Multiplications below which a convolution's set-up costs more than it saves.
MIN_WORK = 1 << 24


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    abilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(abilities.get(x) for x in ("avx512_bf16", "amx_bf16"))


def product(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """`a @ b`. Either may be a transposed view."""
    if a.ndim == 3 and len(a) == 1:
        return product(a[0], b[0], None if out is None else out[0])[None]
    if _suits_convolution(a, b):
        result = _convolved(a, b)
        return result if out is None else out.copy_(result)
    return torch.matmul(a, b, out=out)


def add_product(
    total: Tensor, a: Tensor, b: Tensor, fresh: bool, scale: Tensor | None = None
) -> None:
    """`total += a @ b * scale` for batches of matrices, or `=` if `total` is `fresh`."""
    if len(a) == 1:
        total, a, b = total[0], a[0], b[0]
    if total.dtype == a.dtype and scale is None and not _suits_convolution(a, b):
        (total.addmm_ if a.ndim == 2 else total.baddbmm_)(a, b, beta=0 if fresh else 1)
        return
    result = product(a, b) if scale is None else product(a, b).to(total.dtype) * scale
    (total.copy_ if fresh else total.add_)(result)


def _suits_convolution(a: Tensor, b: Tensor) -> bool:
    large = a.ndim == 2 and a.numel() * b.shape[1] >= MIN_WORK
    return large and a.is_cpu and a.dtype == torch.float32 and _is_amd()


def _convolved(a: Tensor, b: Tensor) -> Tensor:
    """PyTorch sends float32 to MKL, which is slow on AMD, and convolutions to oneDNN.

    A 1 × 1 convolution with channels last and its two gradients are a product's three layouts.
    """
    if a.stride(1) != 1:
        size = (len(a), b.shape[1], 1, 1)
        return torch.flatten(conv2d_weight(_image(b), size, _image(a.T)), 1)
    if b.stride(1) == 1:
        return F.conv_transpose2d(_image(a), b[:, :, None, None])[0, :, 0].T
    return F.conv2d(_image(a), b.T[:, :, None, None])[0, :, 0].T


def _image(rows: Tensor) -> Tensor:
    return rows.contiguous()[None, None].permute(0, 3, 1, 2)


@cache
def _is_amd() -> bool:
    return "AMD" in str(torch.cpu.get_capabilities().get("cpu_name", ""))
