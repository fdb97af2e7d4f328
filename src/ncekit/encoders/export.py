"""Models as ONNX graphs, traced by PyTorch. A file is written once it is run and checked."""

import io
import json
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncekit.data.frontends import Frontend
from ncekit.data.recordings import Floats
from ncekit.encoders.runtime import open_session
from ncekit.encoders.tracing import Chain
from ncekit.errors import InputError, need_extra
from ncekit.outputs.output import Output

PACKAGES, OPSET = ("onnx", "onnxruntime"), 17
TOLERANCE, TRIAL_FRAMES, TRIAL_IMAGES, CHUNK_SECONDS = 1e-4, 200, 3, 0.1
_EXPORTER = threading.Lock()
"""PyTorch's exporter has global state, and a server may begin streams in several threads."""


@dataclass(frozen=True)
class Exported:
    bytes: int
    difference: float
    """The largest between onnxruntime, in chunks, and PyTorch, on a trial input."""
    cost: float
    """Seconds of one core for each second of input, or for each image."""
    chunk: float | None
    """The seconds of input in each call that was timed. None for images."""


class OnnxGraph:
    """A module's ONNX graph, which onnxruntime runs on one core.

    Args:
        module: It is traced, so it mustn't branch on the length of its input.
        inputs: An example of each input, by name.
        outputs: The outputs' names.
        lengths: The name of the first axis, for the inputs and outputs in which that may vary.
        notes: The graph's metadata.
    """

    def __init__(
        self,
        module: nn.Module,
        inputs: dict[str, Tensor],
        outputs: list[str],
        lengths: dict[str, str],
        notes: dict[str, Any] | None,
    ) -> None:
        import onnx

        try:
            with _EXPORTER, torch.no_grad(), warnings.catch_warnings(action="ignore"):
                results = module.eval()(*inputs.values())
                torch.onnx.export(
                    module,
                    tuple(inputs.values()),
                    file := io.BytesIO(),  # type: ignore[arg-type]
                    input_names=list(inputs),
                    output_names=outputs,
                    dynamic_axes={name: {0: length} for name, length in lengths.items()},
                    opset_version=OPSET,
                    dynamo=False,
                )
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"The encoder has no form in ONNX ({cause}).") from error
        model = onnx.load_from_string(file.getvalue())
        # The exporter leaves a size unknown if any step before it has a length that varies.
        results = results if isinstance(results, tuple) else [results]
        for node, result in zip(model.graph.output, results, strict=True):
            node.type.tensor_type.shape.dim[-1].dim_value = result.shape[-1]
        onnx.helper.set_model_props(model, {"ncekit": json.dumps(notes)})
        self.content = model.SerializeToString()
        self.session = open_session(self.content)

    def write(self, output: Output, rows: Floats, expected: Floats) -> float:
        """Write the file if the `rows` that it gave are PyTorch's. Return how far they differ."""
        difference = float(np.abs(rows - expected).max() / max(1, np.abs(expected).max()))
        if not difference <= TOLERANCE:
            raise InputError(
                f"{output.path}: isn't written, since onnxruntime differs from PyTorch by "
                f"{difference:.2g}, and the most allowed is {TOLERANCE:g}. "
                "Use this model from Python."
            )
        output.write(self.content)
        return difference


class StatefulGraph(OnnxGraph):
    """Runs layers in turn, from `samples` and `state` to rows called `name` and `next_state`."""

    def __init__(
        self,
        layers: Sequence[nn.Module],
        example: Tensor,
        name: str = "rows",
        notes: dict[str, Any] | None = None,
    ) -> None:
        chain = Chain(layers)
        self.start = np.zeros(chain.state_size, np.float32)
        inputs = {"samples": example, "state": torch.from_numpy(self.start)}
        lengths = {"samples": "samples", name: "frames"}
        super().__init__(chain, inputs, [name, "next_state"], lengths, notes)

    def __call__(self, samples: Floats, state: Floats) -> tuple[Floats, Floats]:
        rows, state = self.session.run(None, {"samples": samples, "state": state})
        return rows, state


def export_images(
    output: Output, network: nn.Module, size: int, name: str, notes: dict[str, Any]
) -> Exported:
    """Write a graph from `images` (n, 3, size, size), where white is 1, to the output `name`."""
    _check_output(output)
    images = torch.rand(TRIAL_IMAGES, 3, size, size, generator=torch.Generator().manual_seed(0))
    lengths = {"images": "n", name: "n"}
    graph = OnnxGraph(network, {"images": images[:2]}, [name], lengths, notes | {"size": size})
    for _ in range(2):  # The first call sets things up.
        began = time.perf_counter()
        [rows] = graph.session.run(None, {"images": images.numpy()})
    cost = (time.perf_counter() - began) / TRIAL_IMAGES
    with torch.no_grad():
        difference = graph.write(output, rows, network(images).numpy())
    return Exported(len(graph.content), difference, cost, None)


def export_sequences(
    output: Output,
    front: Frontend,
    layers: Sequence[nn.Module],
    name: str,
    notes: dict[str, Any],
    expected: Callable[[Tensor], Floats],
) -> Exported:
    """Write a graph of `front` and then `layers`, whose output is called `name`.

    `expected` gives PyTorch's rows for some frames. `notes` has the rate, and joins the metadata.
    """
    _check_output(output)
    samples = front.trial(front.span + (TRIAL_FRAMES - 1) * front.hop)
    notes = notes | {x: getattr(front, x) for x in ("hop", "span", "lead", "padding")}
    graph = StatefulGraph([front, *layers], samples[: front.span + 2 * front.hop], name, notes)
    step = front.hop * max(1, round(CHUNK_SECONDS * notes["rate"] / front.hop))
    state, parts, seconds = graph.start, [], []
    for first in range(0, len(samples) - front.span + 1, step):
        chunk, began = samples[first : first + step + front.span - front.hop], time.perf_counter()
        part, state = graph(chunk.numpy(), state)
        seconds.append(time.perf_counter() - began)
        parts.append(part)
    difference = graph.write(output, np.concatenate(parts), expected(front(samples)))
    chunk_seconds = min(step, TRIAL_FRAMES * front.hop) / notes["rate"]
    cost = float(np.median(seconds)) / chunk_seconds
    return Exported(len(graph.content), difference, cost, chunk_seconds)


def _check_output(output: Output) -> None:
    need_extra("onnx", "export", *PACKAGES)
    if output.path.suffix.lower() != ".onnx":
        raise InputError(f"{output.path}: name a file that ends in .onnx.")
