"""`info_nce`, forward and backward, beside the naive loss and PyTorch's chunked one."""

import argparse
import math
import multiprocessing
import resource
import statistics
from collections.abc import Callable
from functools import partial

import torch
from common import TINY, header, row, size, timed
from torch.nn import LinearCrossEntropyOptions
from torch.nn import functional as F

from ncekit.losses import info_nce
from ncekit.losses.engine.products import _by_onednn

TEMPERATURE = 0.1
NAIVE_LIMIT, SQUARE, ERROR_PAIRS = size((16_384, 2048, 4096), (64, 64, 64))
CHUNKS = (64, 128, 256, 512, 1024, 2048)
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def naive(queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(queries / TEMPERATURE @ keys.T, torch.arange(len(queries)))


def chunked(queries: torch.Tensor, keys: torch.Tensor, **choices: object) -> torch.Tensor:
    options = LinearCrossEntropyOptions(chunking_method=None, **choices)
    targets = torch.arange(len(queries))
    return F.linear_cross_entropy(queries / TEMPERATURE, keys, targets, options=options)


def ours(queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    return info_nce(queries, keys, temperature=TEMPERATURE)


def pairs(count: int, width: int, dtype: torch.dtype, length: float = 1) -> list[torch.Tensor]:
    torch.manual_seed(0)
    queries, keys = (torch.randn(count, width, dtype=dtype) for _ in range(2))
    keys.add_(queries, alpha=0.3)
    return [x.mul_(length / x.norm(dim=1, keepdim=True)).requires_grad_() for x in (queries, keys)]


def step(loss: Loss, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    value = loss(*inputs)
    gradients = torch.autograd.grad(value, inputs)
    if value.is_cuda:
        torch.cuda.synchronize()
    return [value.detach(), *gradients]


def medians(works: list[Callable[[], object]], seconds: float) -> list[float]:
    """They take turns, so that a busy moment falls on all alike."""
    rounds: list[list[float]] = []
    while not rounds or sum(map(sum, rounds)) < size(seconds, 0):
        rounds.append([timed(work)[1] for work in works])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def best_chunked(inputs: list[torch.Tensor]) -> Loss:
    """The chunk size and policy are tried on the first rows, against all keys."""
    policies = ("auto",) if inputs[0].dtype == torch.float32 else ("accurate", "compact")
    count, sample = len(inputs[0]), [inputs[0][:4096].detach().requires_grad_(), inputs[1]]
    losses = [
        partial(chunked, batch_chunk_size=chunk, acc_policy=policy)
        for chunk in CHUNKS
        for policy in policies
        if chunk <= max(count, CHUNKS[0])
    ]
    times = medians([partial(step, loss, sample) for loss in losses], min(5, count / 200))
    return losses[times.index(min(times))]


def square_products(dtype: torch.dtype) -> list[Callable[[], object]]:
    """A product that runs at the machine's best rate, by each library that PyTorch has."""
    a, b, out = torch.randn(3, SQUARE, SQUARE, dtype=dtype)
    return [lambda: torch.mm(a, b, out=out)[0, 0].item(), *[partial(_by_onednn, a, b.T)] * a.is_cpu]


def speed(options: argparse.Namespace, dtype: torch.dtype) -> None:
    header("Width", "N", "Naive, ms", "Chunked", "ncekit", "Times faster", "Over 3 products")
    for width in options.widths:
        for count in options.sizes:
            inputs, seconds = pairs(count, width, dtype, options.length), min(60, count / 200 + 1)
            losses = [ours, best_chunked(inputs), *[naive] * (count <= NAIVE_LIMIT)]
            own, *peers = medians([partial(step, x, inputs) for x in losses], seconds)
            bare = min(medians(square_products(dtype), 3)) * 3 * count**2 * width / SQUARE**3
            times = [f"{1000 * x:,.{2 * (x < 0.1)}f}" for x in (*reversed(peers), own)]
            ratios = (f"{x:.2f}" for x in (min(peers) / own, own / bare))
            row(width, f"{count:,}", *["–"] * (3 - len(times)), *times, *ratios)


def growth(loss: Loss, count: int, width: int, dtype: torch.dtype) -> float:
    step(loss, pairs(512, width, dtype))
    inputs = pairs(count, width, dtype)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gradients = step(loss, inputs)[1:]
    peak = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    return (peak - sum(x.nbytes for x in gradients)) / 1e6


def in_new_process(work: Callable[..., float], *arguments: object) -> float:
    if TINY:
        return work(*arguments)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


def memory(options: argparse.Namespace, dtype: torch.dtype) -> None:
    """Resident memory on Linux beyond the inputs and their gradients, each in a new process."""
    header("Width", "N", "Naive, MB", "Chunked by 256", "ncekit")
    for width in options.widths:
        for count in (x for x in options.sizes if x >= NAIVE_LIMIT):
            losses = [naive] * (count <= NAIVE_LIMIT) + [
                partial(chunked, batch_chunk_size=256),
                ours,
            ]
            sizes = [f"{in_new_process(growth, x, count, width, dtype):,.0f}" for x in losses]
            row(width, f"{count:,}", *["–"] * (3 - len(sizes)), *sizes)


def error(options: argparse.Namespace, dtype: torch.dtype) -> None:
    header("Width", f"Error at N = {ERROR_PAIRS:,}", "Loss", "Queries' gradient", "Keys' gradient")
    for width in options.widths:
        inputs = pairs(ERROR_PAIRS, width, dtype, options.length)
        truth = step(naive, [x.double() for x in inputs])
        for name, loss in (("Naive", naive), ("ncekit", ours)):
            errors = (
                math.sqrt((a - b).square().sum() / b.square().sum())
                for a, b in zip(step(loss, inputs), truth, strict=True)
            )
            row(width, name, *(f"{x:.1e}" for x in errors))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["speed", "memory", "error"])
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--widths", type=int, nargs="+", default=size([128, 512], [8]))
    sizes = size([256, 1024, 4096, 16_384, 65_536], [64])
    parser.add_argument("--sizes", type=int, nargs="+", default=sizes)
    parser.add_argument("--length", type=float, default=1.0, help="of every vector")
    arguments = parser.parse_args()
    if arguments.device != "cpu":
        torch.set_default_device(arguments.device)
    globals()[arguments.table](arguments, getattr(torch, arguments.dtype))
