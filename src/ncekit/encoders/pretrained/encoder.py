"""Opening a pretrained model, and what its encoders for every kind of data share."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import msgspec
from torch import nn

from ncekit import catalogue
from ncekit.data.dataset import Dataset
from ncekit.data.labels.reading import Labels
from ncekit.data.labels.table import LabelRequest
from ncekit.data.modality import Modality
from ncekit.data.options import TableOptions, options_of
from ncekit.data.recordings import Recording, Skips, paths_in
from ncekit.data.text.sources import is_text
from ncekit.encoders.base import Encoder, Part
from ncekit.encoders.opening import classic_encoder
from ncekit.encoders.pretrained.hub import HubNetwork, open_model, without_code_or_paths
from ncekit.encoders.pretrained.network import (
    ImageInput,
    ModelCard,
    PretrainedNetwork,
    SoundInput,
    TextInput,
)
from ncekit.encoders.pretrained.onnx import OnnxNetwork, open_graph
from ncekit.encoders.settings import SourceOptions
from ncekit.errors import InputError
from ncekit.evaluation.scores import ClassicMetrics
from ncekit.outputs import folder
from ncekit.training.hardware import choose_device
from ncekit.training.task import Tensors, under

PREFIX = "pretrained"
ENCODERS: dict[type, str] = {
    SoundInput: "pretrained sound",
    ImageInput: "pretrained images",
    TextInput: "pretrained text",
}
"""The catalogue's name for the encoder that feeds each kind of input."""


@dataclass(frozen=True)
class PretrainedEncoder(Encoder):
    """A frame holds the network's layers in use, side by side."""

    METRICS, is_pretrained = ClassicMetrics, True

    network: PretrainedNetwork
    choices: tuple[int, ...] = field(default=(), kw_only=True)
    """Until it is fitted, the layers that labels may choose from."""

    @classmethod
    def of(cls, network: PretrainedNetwork, recordings: Sequence[Recording]) -> Self:
        """Make the encoder that suits these recordings, of which there may be none."""
        return cls(ClassicMetrics.of("", {}), network)._described()

    @property
    def card(self) -> ModelCard:
        return self.network.card

    @property
    def title(self) -> str:
        return f"features of {self.card.name}"

    @property
    def width(self) -> int:
        return sum(self.card.widths[layer] for layer in self.card.layers)

    @property
    def module(self) -> nn.Module:
        return self.network.module

    def reading(self, options: TableOptions) -> Self:
        """Until it is fitted, it may be told the kind of the data."""
        return replace(self, options=options) if self.choices else super().reading(options)

    def kind_of(self, data: Any) -> type[Modality]:
        with suppress(InputError):  # Strings that name no files may be lines of text.
            if self.choices and (paths_in(data) or is_text(data)):
                return classic_encoder().reading(self.options).kind_of(data)
        return super().kind_of(data)

    def read(self, data: Any, skips: Skips, labels: Sequence[str] = ()) -> Dataset:
        self.check_kind(self.kind_of(data), self.card.name)
        return super().read(data, skips)

    def read_labels(self, labels: Any, request: LabelRequest, skips: Skips) -> Labels:
        """Until it is fitted, data is read as the baselines need it: at its own rate or size."""
        if self.choices:
            return classic_encoder().read_labels(labels, request, skips)
        return super().read_labels(labels, request, skips)

    def fit(self, modality: Modality, recordings: Sequence[Recording]) -> Encoder:
        self.check_kind(type(modality))
        return self._fitted(self.network.at(*self.choices), recordings) if self.choices else self

    def for_embedding(self, data: Any, skips: Skips) -> Encoder:
        self.check_kind(self.kind_of(data), self.card.name)
        return self._fitted(self.network, []) if self.choices else self

    def parts(self) -> list[Part]:
        if len(self.card.layers) == 1:
            return super().parts()
        return [
            Part(f"layer {n}", replace(self, network=self.network.at(n))._described(), columns)
            for n, columns in self._columns(self.card.layers).items()
        ]

    def last_part(self) -> Part:
        return self.parts()[self.card.layers.index(max(self.card.layers))]

    def whole(self) -> tuple[str, slice] | None:
        first, *others = self.card.layers
        if others or first not in self.card.tried:
            return None
        return self._fingerprint(self.card.tried), self._columns(self.card.tried)[first]

    def fingerprint(self) -> str:
        return self._fingerprint(self.card.layers)

    def estimate_seconds(self, recordings: Sequence[Recording]) -> float:
        self.network.trial()  # The first call sets things up.
        began = time.perf_counter()
        share = self.embed_sample(recordings)
        return (time.perf_counter() - began) / share

    def embed_sample(self, recordings: Sequence[Recording]) -> float:
        """Do a little work like that for these recordings, and return its share of the whole."""
        raise NotImplementedError

    def layout(self) -> Any:
        return self.card

    def weights(self) -> Tensors:
        return {f"{PREFIX}.{name}": x for name, x in self.network.tensors.items()}

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: nn.Module) -> Self:
        return cls(*restore_parts(stored, stored.section("network", ModelCard), device))

    def _fitted(self, network: PretrainedNetwork, recordings: Sequence[Recording]) -> Self:
        return self.of(network, recordings).reading(options_of(self.options, TableOptions))

    def _described(self) -> Self:
        card = self.card
        about = {
            "Revision": card.revision,
            "Layer": f"{', '.join(map(str, card.layers))} of {len(card.widths) - 1}",
        }
        return replace(self, metrics=ClassicMetrics.of(self.title, about))

    def _columns(self, layers: Sequence[int]) -> dict[int, slice]:
        edges = pairwise(accumulate((self.card.widths[n] for n in layers), initial=0))
        return {layer: slice(*ends) for layer, ends in zip(layers, edges, strict=True)}

    def _fingerprint(self, layers: Sequence[int]) -> str:
        card = self.card
        parts = [card.revision, card.config, card.input, layers, self.modality]
        parts += ["hidden units"] * card.hidden_units
        return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


def open_pretrained(name: str, device: str, options: SourceOptions) -> PretrainedEncoder:
    """Open a model at the layer that was asked for, or else at its last."""
    scheme, _, place = name.partition(":")
    if not place:
        raise InputError(f"{name} names nothing. Give hf:NAME or onnx:FILE.")
    network: PretrainedNetwork
    if scheme == "onnx":
        network = open_graph(place, options.source_rate, options.source_window, options.layer)
    else:
        network = open_model(place, choose_device(device))
    choices = network.card.tried if options.layer is None else (options.layer,)
    network = network if options.layer is None else network.at(options.layer)
    kind = catalogue.find(catalogue.NETWORKS[ENCODERS[type(network.card.input)]].location)
    encoder: PretrainedEncoder = kind.of(network, [])
    return replace(encoder, choices=choices)


def restore_parts(
    stored: folder.StoredModel, card: ModelCard, device: str
) -> tuple[ClassicMetrics, PretrainedNetwork]:
    """Rebuild the network from its card, less any setting that could name code."""
    tensors = under(PREFIX, stored.weights)
    if not (tensors and card.layers and max(card.layers + card.tried) < len(card.widths)):
        raise folder.damaged(stored.path / folder.CONFIG, "its layers don't fit the weights")
    card = replace(card, config=without_code_or_paths(card.config))
    kind = OnnxNetwork if card.config is None else HubNetwork
    network = kind(card, tensors, choose_device("cpu" if card.config is None else device))
    return stored.decode_metrics(ClassicMetrics), network
