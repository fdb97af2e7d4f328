"""Writing an ONNX graph as calls, with all that it remembers in one flat state."""

import math
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

OPSET, END = 17, 2**62


class Graph:
    """`graph.Add(a, b)` adds that operator and gives the name of its result.

    Inputs are names, or numbers that become constants.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.carried: list[str] = []
        self.state_size = 0
        self._numbers = count()

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self._node, operator)

    def recall(self, *shape: int) -> str:
        """The next part of the state. `carry` gives its next value, before the next `recall`."""
        first, self.state_size = self.state_size, self.state_size + math.prod(shape)
        return str(self.Reshape(self.rows("state", first, self.state_size), shape))

    def carry(self, value: str) -> None:
        self.carried.append(self.Reshape(value, [-1]))

    def rows(self, value: str, first: int, stop: int = END, axis: int = 0) -> str:
        return str(self.Slice(value, [first], [stop], [axis]))

    def model(
        self, shape: tuple[int, ...], rows: str, name: str, width: int, notes: dict[str, str]
    ) -> onnx.ModelProto:
        """From `samples`, each of this shape, and `state`, to `name` and `next_state`."""
        if not self.carried:
            self.carry(self.recall(1))
        self.nodes += [
            helper.make_node("Identity", [rows], [name]),
            helper.make_node("Concat", self.carried, ["next_state"], axis=0),
        ]
        inputs = [floats("samples", "samples", *shape), floats("state", self.state_size)]
        outputs = [floats(name, "frames", width), floats("next_state", self.state_size)]
        model = helper.make_model_gen_version(
            helper.make_graph(self.nodes, "ncekit", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="ncekit",
        )
        helper.set_model_props(model, notes)
        onnx.checker.check_model(model, full_check=True)
        return model

    def _node(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        names = [f"{operator.lower()}_{next(self._numbers)}" for _ in range(outputs)]
        given = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        # onnxruntime 1.20 names the nodes that it fuses after these, and refuses two of one name.
        self.nodes.append(helper.make_node(operator, given, names, names[0], **attributes))
        return names[0] if outputs == 1 else names

    def _constant(self, value: Any) -> str:
        array = value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)
        if isinstance(value, float):
            array = array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, name := f"c_{next(self._numbers)}"))
        return name


def floats(name: str, *shape: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
