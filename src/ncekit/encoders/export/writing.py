"""From modules to an ONNX file that has been run, compared and timed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ncekit.data.frontends import Frontend
from ncekit.data.recordings import Floats
from ncekit.errors import InputError, need_extra
from ncekit.outputs.output import Output

TOLERANCE, TRIAL_FRAMES, CHUNK_SECONDS = 1e-4, 200, 0.1
PACKAGES = ("onnx", "onnxruntime")


@dataclass(frozen=True)
class Exported:
    bytes: int
    difference: float
    """The largest between onnxruntime, in chunks, and PyTorch, on a trial input."""
    cost: float
    """Seconds of one core for each second of input, or for each image."""
    chunk: float | None
    """The seconds of input in each call that was timed. None for images."""


def check_path(path: Path) -> None:
    need_extra("onnx", "export", *PACKAGES)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: name a file that ends in .onnx.")


def keep(output: Output, content: bytes, rows: Floats, expected: Floats) -> float:
    """Write a graph if the `rows` that it gave are PyTorch's. Gives how far they differ."""
    difference = float(np.abs(rows - expected).max() / max(1, np.abs(expected).max()))
    if not difference <= TOLERANCE:
        raise InputError(
            f"{output.path}: isn't written, since onnxruntime differs from PyTorch by "
            f"{difference:.2g}, and the most allowed is {TOLERANCE:g}. Use this model from Python."
        )
    output.write(content)
    return difference


def write(
    output: Output,
    front: Frontend,
    modules: Sequence[object],
    name: str,
    notes: dict[str, Any],
    expected: Callable[[Floats], Floats],
) -> Exported:
    """The graph is `front` and then `modules`, and its output is called `name`.

    `expected` gives PyTorch's rows for some frames. `notes` has the rate, and joins the metadata.
    """
    check_path(output.path)
    from ncekit.encoders.export.running import Compiled

    samples = front.trial(front.span + (TRIAL_FRAMES - 1) * front.hop).numpy()
    rows = expected(front(torch.from_numpy(samples)).numpy())
    notes = notes | {x: getattr(front, x) for x in ("hop", "span", "lead", "padding")}
    graph = Compiled([front, *modules], front.shape, rows.shape[1], name, notes)
    step = front.hop * max(1, round(CHUNK_SECONDS * notes["rate"] / front.hop))
    state, parts, seconds = graph.start, [], []
    for first in range(0, len(samples) - front.span + 1, step):
        chunk, began = samples[first : first + step + front.span - front.hop], time.perf_counter()
        part, state = graph(chunk, state)
        seconds.append(time.perf_counter() - began)
        parts.append(part)
    difference = keep(output, graph.content, np.concatenate(parts), rows)
    chunk_seconds = min(step, TRIAL_FRAMES * front.hop) / notes["rate"]
    cost = float(np.median(seconds)) / chunk_seconds
    return Exported(len(graph.content), difference, cost, chunk_seconds)
