"""Each of our modules in ONNX's operators. Values are (time, width), with no batch."""

from functools import singledispatch
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper
from torch import nn

from ncekit.cpc.network import SequenceNetwork
from ncekit.cpc.waveform import WaveformEncoder
from ncekit.data.frontends import Changes, LogMel, Samples, Spans, Waveform
from ncekit.data.readouts import CumulativeMoments, Readout, SlidingMoments, Surroundings
from ncekit.encoders.export.graph import Graph, floats
from ncekit.encoders.rocket import Kernels
from ncekit.errors import InputError
from ncekit.events.labeller import Dilations, Shares
from ncekit.nn.recurrent import Recurrent

FLOAT, DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE


@singledispatch
def apply(module: object, g: Graph, x: str) -> Any:
    """The name of what `module` makes of the value named `x`."""
    raise InputError(f"{type(module).__name__} has no form in ONNX. Use this model in PyTorch.")


@apply.register
def _(front: LogMel, g: Graph, x: str) -> Any:
    """The FFT is two matrix products, which are faster than onnxruntime's own, and more exact.

    With sample n = across × a + b and bin k = down × j + i, the first sums over a, for each i.
    Each sum is turned by the angle of i × b. The second then sums over b, for each j.
    """
    size, length, down = front.size, len(front.taper), 1 << (front.size.bit_length() - 1) // 2
    across, stride = size // down, front.stride
    rows = -(-length // across)
    # Gathering whole strides is many times faster than gathering samples.
    count = -(-rows * across // stride)
    frames = g.Div(g.Sub(g.Gather(g.Shape(x), 0), front.span - front.hop), front.hop)
    strides = g.Mul(frames, front.STACK)
    used = g.Reshape(g.Mul(g.Add(strides, count), stride), [1])
    x = g.Reshape(g.Slice(g.Pad(x, [0, (count + 1) * stride]), [0], used), [-1, stride])
    windows = g.Gather(x, g.Add(g.Unsqueeze(g.Range(0, strides, 1), [1]), np.arange(count)))
    taper = np.pad(front.taper.numpy(), (0, rows * across - length))
    windows = g.Mul(g.rows(g.Flatten(windows), 0, len(taper), 1), taper)
    windows = g.Reshape(windows, [-1, rows, across])

    i, b, j = np.arange(down)[:, None], np.arange(across), np.arange(across // 2 + 1)
    first, turns, second = (
        np.exp(-2j * np.pi * angles).astype(np.complex64)
        for angles in (i * np.arange(rows) / down, i * b / size, b[:, None] * j / across)
    )
    parts = g.Add(
        *(
            g.Mul(g.MatMul(np.hstack([f.real, f.imag]).reshape(-1, rows), windows), t.repeat(2, 0))
            for f, t in ((first, turns.real), (1j * first, turns.imag))
        )
    )
    second = np.block([[second.real, second.imag], [-second.imag, second.real]])
    parts = g.MatMul(g.Reshape(parts, [-1, down, 2 * across]), second)
    power, bins = g.Add(*g.Split(g.Mul(parts, parts), axis=2, outputs=2)), i + down * j

    filters = np.pad(front.filters[::2].numpy(), ((0, down), (0, 0)))[bins.ravel()]
    bands = g.MatMul(g.Flatten(power), filters)
    return g.Reshape(g.Log(g.Add(bands, front.FLOOR)), [-1, front.width])


@apply.register
def _(front: Waveform, g: Graph, x: str) -> Any:
    return _spans(g, x, front.hop, front.span)


@apply.register
def _(front: Samples, g: Graph, x: str) -> Any:
    later = g.rows(x := _standardised(front, g, x), 1)
    return g.Concat(later, g.Abs(g.Sub(later, g.rows(x, 0, -1))), axis=1)


@apply.register
def _(front: Changes, g: Graph, x: str) -> Any:
    x = _standardised(front, g, x)
    spans = g.Transpose(_spans(g, x, front.hop, front.span), perm=[0, 2, 1])
    steps = g.Div(g.Sub(g.rows(spans, 1, axis=2), g.rows(spans, 0, -1, 2)), front.steps)
    level = g.Mul(g.Asinh(g.Div(g.ReduceMean(spans, axes=[2]), front.KNEE)), front.KNEE)
    size = g.Log(g.Add(g.ReduceMean(g.Mul(steps, steps), axes=[2]), front.FLOOR))
    return g.Flatten(g.Concat(level, g.Asinh(steps), size, axis=2))


@apply.register
def _(front: Spans, g: Graph, x: str) -> Any:
    return g.Flatten(_spans(g, _standardised(front, g, x), front.hop, front.span))


@apply.register
def _(layer: Kernels, g: Graph, x: str) -> Any:
    samples = g.Gather(g.Reshape(x, [0, -1, layer.channels]), layer.taps, axis=1)
    outputs = g.MatMul(g.Reshape(samples, [0, 0, 0, -1]), layer.kernels)
    excess = g.Sub(g.Unsqueeze(outputs, [3]), layer.biases[:, None])
    return g.Flatten(g.ReduceMean(g.Clip(excess, 0.0, 1.0), axes=[2]))


def _standardised(front: Changes, g: Graph, x: str) -> Any:
    x = g.Cast(g.Div(g.Sub(g.Cast(x, to=DOUBLE), front.centres), front.scales), to=FLOAT)
    return g.Clip(g.Where(g.IsNaN(x), 0.0, x), -front.MOST, front.MOST)


def _spans(g: Graph, x: str, hop: int, span: int) -> Any:
    """The samples of each whole frame."""
    starts = g.Range(0, g.Sub(g.Gather(g.Shape(x), 0), span - 1), hop)
    return g.Gather(x, g.Add(g.Unsqueeze(starts, [1]), np.arange(span)))


@apply.register
def _(network: SequenceNetwork, g: Graph, x: str) -> Any:
    """The latents."""
    return apply(network.encoder, g, g.Div(g.Sub(x, network.mean), network.scale))


@apply.register
def _(layers: nn.Sequential, g: Graph, x: str) -> Any:
    for layer in layers:
        x = apply(layer, g, x)
    return x


@apply.register
def _(layer: nn.Linear, g: Graph, x: str) -> Any:
    return g.Gemm(x, *layer.parameters(), transB=1)


@apply.register
def _(layer: nn.LayerNorm, g: Graph, x: str) -> Any:
    own = tuple(layer.parameters()) or (torch.ones(layer.normalized_shape),)
    return g.LayerNormalization(x, *own, epsilon=layer.eps)


@apply.register
def _(layer: nn.ReLU, g: Graph, x: str) -> Any:
    return g.Relu(x)


@apply.register
def _(layer: nn.Softmax, g: Graph, x: str) -> Any:
    return g.Softmax(x)


@apply.register
def _(encoder: WaveformEncoder, g: Graph, x: str) -> Any:
    x = g.Concat(g.recall(encoder.HISTORY), g.Reshape(x, [-1]), axis=0)
    g.carry(g.rows(x, -encoder.HISTORY))
    kernels = [encoder.first.weight[:, None]] + [
        weight.unflatten(2, (-1, weight.shape[1])).permute(1, 3, 0, 2).flatten(2)
        for weight in encoder.weights
    ]
    x, biases = g.Reshape(x, [1, 1, -1]), [encoder.first.bias, *encoder.biases]
    for kernel, bias, stride in zip(kernels, biases, encoder.STRIDES, strict=True):
        x = g.Relu(g.Conv(x, kernel, bias, strides=[stride]))
    return g.Transpose(g.Squeeze(x, [0]))


@apply.register
def _(context: Recurrent, g: Graph, x: str) -> Any:
    cell, is_lstm = context.cell, isinstance(context.cell, nn.LSTM)
    gates = [0, 3, 1, 2] if is_lstm else [1, 0, 2]  # ONNX's order, by PyTorch's numbers.
    inputs, recurrent, *biases = (
        weight.unflatten(0, (len(gates), -1))[gates].flatten(0, 1)[None]
        for weight in cell.parameters()
    )
    states = [g.recall(1, 1, cell.hidden_size) for _ in range(1 + is_lstm)]
    given = (g.Unsqueeze(x, [1]), inputs, recurrent, torch.cat(biases, 1), "", *states)
    options = {"hidden_size": cell.hidden_size, "outputs": 1 + len(states)}
    contexts, *states = (
        g.LSTM(*given, **options) if is_lstm else g.GRU(*given, linear_before_reset=1, **options)
    )
    for state in states:
        g.carry(state)
    contexts = g.Flatten(contexts)
    if context.steady is None:
        return contexts

    width = context.steady.out_features
    x = g.LayerNormalization(apply(context.steady, g, x), torch.ones(width))
    step = helper.make_graph(
        [
            helper.make_node("Constant", [], ["decay"], value_float=context.decay),
            helper.make_node("Mul", ["before", "decay"], ["faded"]),
            helper.make_node("Add", ["faded", "frame"], ["after"]),
            helper.make_node("Identity", ["after"], ["sums"]),
        ],
        "fading",
        [floats("before", width + 1), floats("frame", width + 1)],
        [floats("after", width + 1), floats("sums", width + 1)],
    )
    totals, sums = g.Scan(
        g.recall(width + 1), _counted(g, x), body=step, num_scan_inputs=1, outputs=2
    )
    g.carry(totals)
    return g.Concat(contexts, g.Div(*g.Split(sums, [width, 1], axis=1, outputs=2)), axis=1)


@apply.register
def _(readout: Readout, g: Graph, x: str) -> Any:
    return x


@apply.register
def _(readout: SlidingMoments, g: Graph, x: str) -> Any:
    width, frames = readout.width, readout.frames
    seen = g.Concat(g.recall(frames, width + 1), _counted(g, x), axis=0)
    g.carry(g.rows(seen, -frames))
    sums = g.CumSum(_powers(g, seen, width), 0)
    mean, variance, _ = _moments(g, g.Sub(g.rows(sums, frames), g.rows(sums, 0, -frames)), width)
    return g.Concat(mean, g.Sqrt(variance), axis=1)


@apply.register
def _(readout: CumulativeMoments, g: Graph, x: str) -> Any:
    """Its state is the mean, the variance and the count, which lose little in float32."""
    sizes = [readout.width, readout.width, 1]
    state = g.Cast(g.recall(1, sum(sizes)), to=DOUBLE)
    mean, variance, count = g.Split(state, sizes, axis=1, outputs=3)
    earlier = g.Mul(g.Concat(mean, g.Add(variance, g.Mul(mean, mean)), axis=1), count)
    powers = _powers(g, _counted(g, x), readout.width)
    sums = g.Add(g.CumSum(powers, 0), g.Concat(earlier, count, axis=1))
    mean, variance, count = _moments(g, sums, readout.width)
    g.carry(g.rows(g.Concat(mean, variance, count, axis=1), -1))
    return g.Concat(mean, g.Sqrt(variance), axis=1)


@apply.register
def _(readout: Surroundings, g: Graph, x: str) -> Any:
    seen = g.Concat(g.recall(*readout.state_shape), apply(readout.each, g, x), axis=0)
    g.carry(g.rows(seen, -2 * readout.lag))
    return apply(readout.around, g, seen)


@apply.register
def _(network: Dilations, g: Graph, x: str) -> Any:
    if (step := network.context.step) > 1:
        x = g.AveragePool(g.Unsqueeze(g.Transpose(x), [0]), kernel_shape=[step])
        x = g.Transpose(g.Squeeze(x, [0]))
    x = apply(network.first, g, g.Relu(x))
    for level, taps in enumerate(network.taps):
        gap, normal = step << level, apply(network.norm, g, x)
        seen = g.rows(normal, 0, -2 * gap), g.rows(normal, gap, -gap), g.rows(normal, 2 * gap)
        x = g.Add(g.rows(x, gap, -gap), g.Relu(apply(taps, g, g.Concat(*seen, axis=1))))
    return apply(network.last, g, apply(network.norm, g, x))


@apply.register
def _(shares: Shares, g: Graph, x: str) -> Any:
    own = g.Neg(g.Softplus(g.Neg(x)))
    nothing = g.Exp(g.ReduceSum(g.Sub(own, x), [1]))
    return g.Concat(nothing, g.Mul(g.Sub(1.0, nothing), g.Softmax(own)), axis=1)


def _counted(g: Graph, x: str) -> Any:
    """With a last column of ones."""
    return g.Pad(x, [0, 0, 0, 1], 1.0)


def _powers(g: Graph, counted: str, width: int) -> Any:
    values, ones = g.Split(g.Cast(counted, to=DOUBLE), [width, 1], axis=1, outputs=2)
    return g.Concat(values, g.Mul(values, values), ones, axis=1)


def _moments(g: Graph, sums: str, width: int) -> list[Any]:
    """The mean, the variance and the count."""
    values, squares, count = g.Split(sums, [width, width, 1], axis=1, outputs=3)
    mean = g.Div(values, count)
    variance = g.Sub(g.Div(squares, count), g.Mul(mean, mean))
    return [g.Cast(mean, to=FLOAT), g.Relu(g.Cast(variance, to=FLOAT)), g.Cast(count, to=FLOAT)]
