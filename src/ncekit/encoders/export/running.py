"""Modules as a graph that onnxruntime runs on one core."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnxruntime

from ncekit.data.recordings import Floats
from ncekit.encoders.export.graph import Graph
from ncekit.encoders.export.operators import apply


def session_for(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class Compiled:
    """The modules in turn, from rows of this shape to rows of this width, called `name`."""

    def __init__(
        self,
        modules: Iterable[object],
        shape: tuple[int, ...],
        width: int,
        name: str = "rows",
        notes: dict[str, Any] | None = None,
    ) -> None:
        graph, last = Graph(), "samples"
        for module in modules:
            last = apply(module, graph, last)
        model = graph.model(shape, last, name, width, {"ncekit": json.dumps(notes)})
        self.content, self.start = model.SerializeToString(), np.zeros(graph.state_size, np.float32)
        self.session = session_for(self.content)

    def __call__(self, samples: Floats, state: Floats) -> tuple[Floats, Floats]:
        rows, state = self.session.run(None, {"samples": samples, "state": state})
        return rows, state
