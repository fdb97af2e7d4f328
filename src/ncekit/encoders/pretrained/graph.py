"""Writing a transformer's steps as an ONNX graph, in float32 or with its dense layers in int8."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ncekit.data.recordings import Floats
from ncekit.encoders.runtime import open_session

INPUT, FUSED = "input", "com.microsoft"
OPSETS, IR_VERSION = {"": 18, FUSED: 1}, 8
TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int64": 7}
MAX_VALUE, ZERO = 127, np.uint8(128)
SLOWER_FUSIONS = ("SkipLayerNormFusion",)


class Affine(NamedTuple):
    """The weight and the bias of a dense layer, a convolution or a normalisation."""

    weight: Floats
    bias: Floats

    def after(self, norm: "Affine") -> "Affine":
        """Return the dense layer that also does the scaling and shifting of a `norm` before it."""
        return Affine(self.weight * norm.weight, self.bias + self.weight @ norm.bias)

    def times(self, scale: Floats) -> "Affine":
        """Return the dense layer whose outputs are scaled."""
        return Affine(self.weight * scale[:, None], self.bias * scale)


class GraphWriter:
    """Each method adds steps, and returns the name of their result.

    Between `flatten` and `output`, a result has a row for every token of the batch.
    """

    def __init__(self, int8: bool) -> None:
        self.int8 = int8
        self.widths: dict[str, int] = {}
        """Of each output, by name."""
        self._nodes: list[bytes] = []
        self._constants: dict[str, NDArray[Any]] = {}

    def add(self, operator: str, *inputs: ArrayLike, domain: str = "", **attributes: Any) -> str:
        """Apply one of ONNX's operators to earlier results and to arrays."""
        result = f"step {len(self._nodes)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        settings = [_attribute(name, value) for name, value in attributes.items()]
        self._nodes.append(_message({1: names, 2: result, 4: operator, 5: settings, 7: domain}))
        return result

    def flatten(self, tokens: str) -> str:
        """Turn (batch, tokens, width) to rows."""
        self._shape = self.add("Concat", self.add("Shape", tokens, end=2), [-1], axis=0)
        return self.add("Flatten", tokens, axis=2)

    def output(self, rows: str, width: int) -> None:
        """Make the rows an output, as (batch, tokens, width)."""
        self.widths[self.add("Reshape", rows, self._shape)] = width

    def norm(self, rows: str, affine: Affine, epsilon: float) -> str:
        return self.add("LayerNormalization", rows, *affine, epsilon=epsilon)

    def gelu(self, values: str) -> str:
        return self.add("Gelu", values, domain=FUSED)

    def attend(self, queries_keys_values: list[str], heads: int) -> str:
        tokens = [self.add("Reshape", x, self._shape) for x in queries_keys_values]
        mixed = self.add("MultiHeadAttention", *tokens, domain=FUSED, num_heads=heads)
        return self.add("Flatten", mixed, axis=2)

    def dense(self, rows: str, *layers: Affine) -> list[str]:
        """Apply several dense layers to the same rows.

        In int8 each token has a scale of its own, so no item's features depend on its batch.
        """
        if not self.int8:
            return [self.add("Gemm", rows, *layer, transB=1) for layer in layers]
        largest = self.add("ReduceMax", self.add("Abs", rows), [1])
        step = self.add("Max", self.add("Div", largest, np.float32(MAX_VALUE)), np.float32(1e-20))
        whole = self.add("QuantizeLinear", self.add("Div", rows, step), np.float32(1), ZERO)
        results = []
        for weight, bias in layers:
            steps = np.abs(weight).max(1).clip(1e-20) / MAX_VALUE
            rounded = np.rint(weight / steps[:, None]).astype(np.int8).T
            sums = self.multiply(whole, rounded, steps, _signed_is_exact())
            results.append(self.add("Add", self.add("Mul", sums, step), bias))
        return results

    def multiply(self, rows: str, weight: NDArray[np.int8], steps: Floats, signed: bool) -> str:
        """Multiply rows of bytes by whole weights, and scale each column by its step."""
        held, zero = (weight, np.int8(0)) if signed else (weight.view(np.uint8) ^ ZERO, ZERO)
        given = rows, held, np.float32(1), steps, ZERO, zero
        return self.add("MatMulIntegerToFloat", *given, domain=FUSED)

    def compile(self) -> Callable[[Floats], list[Floats]]:
        """Return a function from the input to the outputs. It runs in the thread that calls it."""
        session = open_session(self._encode(), 1, SLOWER_FUSIONS)
        return lambda values: session.run(None, {INPUT: values})

    def _constant(self, values: ArrayLike) -> str:
        self._constants[name := f"constant {len(self._constants)}"] = np.asarray(values)
        return name

    def _encode(self) -> bytes:
        """Write a ModelProto of onnx.proto. Importing `onnx` would take longer than a small job."""
        floats = _message({1: _message({1: TYPES["float32"]})})
        first, *outputs = (_message({1: name, 2: floats}) for name in (INPUT, *self.widths))
        constants = [
            _message({1: list(x.shape), 2: TYPES[x.dtype.name], 8: name, 9: x.tobytes()})
            for name, x in self._constants.items()
        ]
        graph = _message({1: self._nodes, 2: "network", 5: constants, 11: first, 12: outputs})
        opsets = [_message({1: domain, 2: version}) for domain, version in OPSETS.items()]
        return _message({1: IR_VERSION, 7: graph, 8: opsets})


@cache
def _signed_is_exact() -> bool:
    """Signed weights are the faster, but on x86 without VNNI their sums overflow.

    Unsigned ones then take their place, so every processor computes the same sums.
    """
    graph, weight = GraphWriter(int8=True), np.full((size := 64, size), MAX_VALUE, np.int8)
    rows = graph.add("QuantizeLinear", graph.flatten(INPUT), np.float32(1), ZERO)
    graph.output(graph.multiply(rows, weight, np.ones(size, np.float32), signed=True), size)
    [sums] = graph.compile()(weight[None].astype(np.float32))
    return bool((sums == size * MAX_VALUE**2).all())


def _attribute(name: str, value: float | list[int]) -> bytes:
    field, kind = {float: (2, 1), int: (3, 2), list: (8, 7)}[type(value)]
    return _message({1: name, field: value, 20: kind})


def _message(fields: dict[int, Any]) -> bytes:
    """Encode a message of protobuf, given its fields by number. A list is a repeated field."""
    pieces = []
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                pieces += [_varint(number << 3), _varint(value)]
            elif isinstance(value, float):
                pieces += [_varint(number << 3 | 5), np.float32(value).tobytes()]
            else:
                content = value.encode() if isinstance(value, str) else value
                pieces += [_varint(number << 3 | 2), _varint(len(content)), content]
    return b"".join(pieces)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
