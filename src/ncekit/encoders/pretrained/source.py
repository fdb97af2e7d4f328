"""A pretrained SOURCE, before it has met its data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ncekit.data.modality import Modality
from ncekit.data.options import TableOptions
from ncekit.data.recordings import Recording, Skips, paths_in
from ncekit.data.text.sources import is_text
from ncekit.encoders.base import Encoder
from ncekit.encoders.classic_settings import ClassicSettings
from ncekit.encoders.pretrained.encoder import PretrainedEncoder
from ncekit.encoders.pretrained.hub import open_model
from ncekit.encoders.pretrained.images import PretrainedImages
from ncekit.encoders.pretrained.network import ImageInput, Network, SoundInput, TextInput
from ncekit.encoders.pretrained.onnx import open_graph
from ncekit.encoders.pretrained.sound import PretrainedSound
from ncekit.encoders.pretrained.text import PretrainedText
from ncekit.encoders.sources import Named
from ncekit.errors import InputError
from ncekit.training.hardware import choose_device
from ncekit.training.task import Tensors

ENCODERS: dict[type, type[PretrainedEncoder]] = {
    SoundInput: PretrainedSound,
    ImageInput: PretrainedImages,
    TextInput: PretrainedText,
}


@dataclass(frozen=True)
class Pretrained(Named):
    network: Network

    @classmethod
    def open(cls, settings: ClassicSettings, device: str) -> Self:
        """Open `hf:NAME` or `onnx:FILE`, at the layer that was asked for or else its last."""
        scheme, _, place = (name := settings.name).partition(":")
        if not place:
            raise InputError(f"{name} names nothing. Give hf:NAME or onnx:FILE.")
        network: Network
        if scheme == "onnx":
            network = open_graph(
                place, settings.source_rate, settings.source_window, settings.layer
            )
        else:
            network = open_model(place, choose_device(device))
        network = network if settings.layer is None else network.at(settings.layer)
        return cls(Named.of(settings).metrics, settings, network)

    def bind(
        self, modality: Modality, recordings: Sequence[Recording], dense: bool = False
    ) -> Encoder:
        """Without a layer from the user, the encoder has several for the labels to choose from."""
        self._check(type(modality), "the labels are for")
        network = self.network
        if self.settings.layer is None:
            network = network.at(*network.card.tried)
        return type(self.plain).of(network, recordings)

    def encoder_for(self, data: Any, skips: Skips) -> Encoder:
        self._check_data(data)
        encoder = self.plain.reading(TableOptions.of(self.settings))
        if isinstance(encoder, PretrainedImages):  # Only their size depends on the data.
            return encoder.of(self.network, encoder.index(data, skips))
        return encoder

    def open_data(
        self, data: Any, skips: Skips, labels: Sequence[str] = ()
    ) -> tuple[Encoder, list[Recording]]:
        self._check_data(data)
        options = TableOptions.of(self.settings)
        recordings = self.plain.reading(options).index(data, skips)
        return self.bind(self.plain.modality, recordings).reading(options), recordings

    @cached_property
    def plain(self) -> PretrainedEncoder:
        """The encoder that it gives when nothing is known about the data."""
        return ENCODERS[type(self.network.card.input)].of(self.network, [])

    def without_data(self) -> Encoder:
        return self.plain

    def store(self, path: Path, config: dict[str, Any], more: Tensors) -> None:
        self.plain.store(path, config, more)

    def _check_data(self, data: Any) -> None:
        kind = type(self.plain.modality)
        with suppress(InputError):  # Strings that name no files may be lines of text.
            kind = self.kind_of(data) if paths_in(data) or is_text(data) else kind
        self._check(kind, f"{self.settings.name}: the data is")

    def _check(self, kind: type[Modality], subject: str) -> None:
        if kind.name() != (own := self.plain.modality).name():
            example = f", such as {kind.PRETRAINED}" if kind.PRETRAINED else ", such as classic"
            raise InputError(
                f"{subject} {kind.NOUN}, and this is a model of {own.NOUN}. "
                f"Choose a source for {kind.NOUN}{example}."
            )
