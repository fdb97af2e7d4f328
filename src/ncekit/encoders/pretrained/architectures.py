"""The usual models as graphs for onnxruntime: BERT and RoBERTa, DINOv2, and Whisper's encoder.

A graph is written from the weights in a moment, so nothing is converted or kept, and neither
PyTorch nor `transformers` is loaded. They run every other model.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct, field
from numpy.typing import NDArray

from ncekit.data.recordings import Floats
from ncekit.encoders.pretrained.graph import INPUT, Affine, GraphWriter
from ncekit.encoders.pretrained.network import Count, Length, ModelCard
from ncekit.encoders.pretrained.preparation import bicubic, whisper_mel
from ncekit.outputs.folder import Arrays

MAX_WEIGHTS = 400_000_000
"""A graph holds up to 2 GB."""


class UnusualWeightsError(Exception):
    """A weight is missing, or hasn't the name or the shape that the architecture gives it."""


@dataclass(frozen=True)
class NamedWeights:
    """The weights whose names begin with `prefix`, in float32."""

    tensors: Arrays
    prefix: str = ""

    def under(self, prefix: str) -> "NamedWeights":
        return NamedWeights(self.tensors, f"{self.prefix}{prefix}.")

    def stored(self, name: str, *shape: int) -> NDArray[Any]:
        if (found := self.tensors.get(self.prefix + name)) is None or found.shape != shape:
            raise UnusualWeightsError(name)
        return found

    def array(self, name: str, *shape: int) -> Floats:
        return self.stored(name, *shape).astype(np.float32, copy=False)

    def affine(self, name: str, *shape: int) -> Affine:
        has_bias = not name.endswith("k_proj")
        bias = self.array(f"{name}.bias", shape[0]) if has_bias else np.zeros(shape[0], np.float32)
        return Affine(self.array(f"{name}.weight", *shape), bias)


class TransformerBlock(NamedTuple):
    """A transformer's block: attention and then two dense layers, each with a normalisation."""

    attention_norm: Affine
    query: Affine
    key: Affine
    value: Affine
    mixed: Affine
    dense_norm: Affine
    hidden: Affine
    last: Affine


class Architecture(Struct, tag_field="model_type", kw_only=True, dict=True):
    """A model's config.json, if it asks for nothing that the graph lacks."""

    TAKES: ClassVar[str]
    """The name of its input in `transformers`."""
    FIRST_WEIGHT: ClassVar[str]
    """A weight's name, less the prefix that a model with a head gives to all."""
    BLOCKS: ClassVar[str] = "encoder.layer"
    BLOCK_PARTS: ClassVar[tuple[str, ...]]
    """The names of a block's layers, in the order of `TransformerBlock`."""
    FINAL_NORM: ClassVar[str | None]
    """It has one if its blocks normalise their inputs, and none if they do their outputs."""

    width: Length = field(name="hidden_size")
    depth: Length = field(name="num_hidden_layers")
    heads: Length = field(name="num_attention_heads")
    epsilon: Annotated[float, Meta(gt=0)] = field(name="layer_norm_eps")
    activation: Literal["gelu"] = field(name="hidden_act")

    @property
    def hidden_width(self) -> int:
        raise NotImplementedError

    @property
    def is_usual(self) -> bool:
        return self.width % self.heads == 0 and self.size <= MAX_WEIGHTS

    @property
    def size(self) -> int:
        """About how many weights it has."""
        return self.depth * self.width * (4 * self.width + 2 * self.hidden_width)

    def weights(self, tensors: Arrays) -> NamedWeights:
        name = next((x for x in tensors if x.endswith(self.FIRST_WEIGHT)), "")
        return NamedWeights(tensors, name.removesuffix(self.FIRST_WEIGHT))

    def prepare(self, weights: NamedWeights, values: NDArray[Any]) -> Floats:
        """Turn a batch, without padding, into the graph's input."""
        raise NotImplementedError

    def stem(self, graph: GraphWriter, weights: NamedWeights) -> str:
        """Add the steps from the graph's input to the rows that the first block takes."""
        return graph.flatten(INPUT)

    def block(self, weights: NamedWeights) -> TransformerBlock:
        width, hidden = self.width, self.hidden_width
        shapes = [(width,), *[(width, width)] * 4, (width,), (hidden, width), (width, hidden)]
        parts = zip(self.BLOCK_PARTS, shapes, strict=True)
        return TransformerBlock(*(weights.affine(name, *shape) for name, shape in parts))

    def write(self, weights: NamedWeights, card: ModelCard) -> GraphWriter:
        """Write the steps as far as the card's deepest layer. Without layers, it gives all."""
        graph, layers = GraphWriter(card.int8), card.layers or range(self.depth + 1)
        states = self._states(graph, weights, card.hidden_units)
        found = [next(states) for _ in range(max(layers) + 1)]
        for layer in layers:
            graph.output(*found[layer])
        return graph

    def _states(
        self, graph: GraphWriter, weights: NamedWeights, hidden_units: bool
    ) -> Iterator[tuple[str, int]]:
        """Add one block after another, and give each layer's rows and their width."""
        yield (rows := self.stem(graph, weights)), self.width
        for number in range(self.depth):
            block = self.block(weights.under(f"{self.BLOCKS}.{number}"))
            projected = self._begin(graph, rows, block.attention_norm, block[1:4])
            mixed = graph.attend(projected, self.heads)
            rows = self._end(graph, rows, mixed, block.mixed, block.attention_norm)
            units = graph.gelu(*self._begin(graph, rows, block.dense_norm, [block.hidden]))
            rows = self._end(graph, rows, units, block.last, block.dense_norm)
            if self.FINAL_NORM and number == self.depth - 1:
                rows = graph.norm(rows, weights.affine(self.FINAL_NORM, self.width), self.epsilon)
            yield (units, self.hidden_width) if hidden_units else (rows, self.width)

    def _begin(
        self, graph: GraphWriter, rows: str, norm: Affine, layers: Sequence[Affine]
    ) -> list[str]:
        """Add the first dense layers of half a block."""
        if self.FINAL_NORM and graph.int8:
            # A few large gains would leave the other units few of the 256 levels.
            layers = [x.after(norm) for x in layers]
            norm = Affine(np.ones_like(norm.weight), np.zeros_like(norm.bias))
        return graph.dense(
            graph.norm(rows, norm, self.epsilon) if self.FINAL_NORM else rows, *layers
        )

    def _end(self, graph: GraphWriter, rows: str, inner: str, layer: Affine, norm: Affine) -> str:
        """Add the last dense layer of half a block, and its sum with that half's input."""
        rows = graph.add("Add", rows, *graph.dense(inner, layer))
        return rows if self.FINAL_NORM else graph.norm(rows, norm, self.epsilon)


class Bert(Architecture, tag="bert", kw_only=True):
    TAKES, FIRST_WEIGHT, FINAL_NORM = "input_ids", "embeddings.word_embeddings.weight", None
    BLOCK_PARTS = (
        "attention.output.LayerNorm",
        *(f"attention.self.{x}" for x in ("query", "key", "value")),
        *("attention.output.dense", "output.LayerNorm", "intermediate.dense", "output.dense"),
    )

    intermediate_size: Length
    vocab_size: Length
    max_position_embeddings: Length
    type_vocab_size: Length
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: bool = False

    @property
    def hidden_width(self) -> int:
        return self.intermediate_size

    @property
    def is_usual(self) -> bool:
        return super().is_usual and not self.is_decoder

    @property
    def size(self) -> int:
        return super().size + self.vocab_size * self.width

    def positions(self, tokens: NDArray[Any]) -> NDArray[Any]:
        return np.arange(tokens.shape[1])

    def prepare(self, weights: NamedWeights, values: NDArray[Any]) -> Floats:
        tables = weights.under("embeddings")
        words = tables.stored("word_embeddings.weight", self.vocab_size, self.width)
        types = tables.array("token_type_embeddings.weight", self.type_vocab_size, self.width)
        places = tables.array(
            "position_embeddings.weight", self.max_position_embeddings, self.width
        )
        return np.asarray(words[values] + types[0] + places[self.positions(values)])

    def stem(self, graph: GraphWriter, weights: NamedWeights) -> str:
        norm = weights.affine("embeddings.LayerNorm", self.width)
        return graph.norm(graph.flatten(INPUT), norm, self.epsilon)


class Roberta(Bert, tag="roberta", kw_only=True):
    pad_token_id: Count

    def positions(self, tokens: NDArray[Any]) -> NDArray[Any]:
        counts = tokens != self.pad_token_id
        return np.asarray(counts.cumsum(1) * counts + self.pad_token_id)


class XlmRoberta(Roberta, tag="xlm-roberta"):
    pass


class Dinov2(Architecture, tag="dinov2", kw_only=True):
    TAKES, FIRST_WEIGHT, FINAL_NORM = "pixel_values", "embeddings.cls_token", "layernorm"
    BLOCK_PARTS = (
        "norm1",
        *(f"attention.attention.{x}" for x in ("query", "key", "value")),
        *("attention.output.dense", "norm2", "mlp.fc1", "mlp.fc2"),
    )

    mlp_ratio: Length
    image_size: Length
    patch_size: Length

    @property
    def hidden_width(self) -> int:
        return self.mlp_ratio * self.width

    @cached_property
    def _positions(self) -> dict[int, Floats]:
        """The embeddings of the class token's and the patches' places, by the patches in a row."""
        return {}

    def prepare(self, weights: NamedWeights, values: NDArray[Any]) -> Floats:
        tables, width, size = weights.under("embeddings"), self.width, self.patch_size
        if (count := values.shape[-1] // size) not in self._positions:
            known = self.image_size // size
            [table] = tables.array("position_embeddings", 1, 1 + known**2, width)
            resize, grid = bicubic(known, count), table[1:].reshape(known, known, width)
            grid = np.einsum("ia,jb,abw->ijw", resize, resize, grid, optimize=True)
            first = table[0] + tables.array("cls_token", 1, 1, width)[0]
            self._positions[count] = np.vstack([first, grid.reshape(-1, width)])
        weight, bias = tables.affine("patch_embeddings.projection", width, 3, size, size)
        patches = values[..., : count * size, : count * size].reshape(-1, 3, *[count, size] * 2)
        patches = patches.transpose(0, 2, 4, 1, 3, 5).reshape(len(values), count**2, -1)
        tokens = np.tile(self._positions[count], (len(values), 1, 1))
        tokens[:, 1:] += patches @ weight.reshape(width, -1).T + bias
        return tokens

    def block(self, weights: NamedWeights) -> TransformerBlock:
        block = super().block(weights)
        first, second = (weights.array(f"layer_scale{n}.lambda1", self.width) for n in (1, 2))
        return block._replace(mixed=block.mixed.times(first), last=block.last.times(second))


class Whisper(Architecture, tag="whisper", kw_only=True):
    """The table of positions is cut to the sound, where the library pads all sound to 30 s."""

    TAKES, FIRST_WEIGHT, FINAL_NORM = "input_features", "conv1.weight", "layer_norm"
    BLOCKS = "layers"
    BLOCK_PARTS = (
        "self_attn_layer_norm",
        *(f"self_attn.{x}_proj" for x in ("q", "k", "v", "out")),
        *("final_layer_norm", "fc1", "fc2"),
    )

    width: Length = field(name="d_model")
    depth: Length = field(name="encoder_layers")
    heads: Length = field(name="encoder_attention_heads")
    activation: Literal["gelu"] = field(name="activation_function")
    epsilon: float = 1e-5
    encoder_ffn_dim: Length
    num_mel_bins: Length
    max_source_positions: Length

    @property
    def hidden_width(self) -> int:
        return self.encoder_ffn_dim

    def prepare(self, weights: NamedWeights, values: NDArray[Any]) -> Floats:
        return whisper_mel(values, self.num_mel_bins)

    def stem(self, graph: GraphWriter, weights: NamedWeights) -> str:
        frames = INPUT
        for stride, channels in enumerate((self.num_mel_bins, self.width), 1):
            layer = weights.affine(f"conv{stride}", self.width, channels, 3)
            frames = graph.gelu(graph.add("Conv", frames, *layer, pads=[1, 1], strides=[stride]))
        table = weights.array("embed_positions.weight", self.max_source_positions, self.width)
        places = graph.add("Slice", table, [0], graph.add("Shape", frames, start=2))
        return graph.flatten(
            graph.add("Add", graph.add("Transpose", frames, perm=[0, 2, 1]), places)
        )


def architecture_of(config: dict[str, Any]) -> Architecture | None:
    """Read a model's configuration, if it is that of a usual model."""
    with suppress(msgspec.ValidationError):
        found: Architecture = msgspec.convert(
            config, Bert | Roberta | XlmRoberta | Dinov2 | Whisper
        )
        return found if found.is_usual else None
    return None
