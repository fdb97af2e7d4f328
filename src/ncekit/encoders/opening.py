"""Opening a SOURCE of features as an `Encoder`: a name, a model's folder, or a model in memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, Self

from ncekit import catalogue
from ncekit.data.dataset import Dataset
from ncekit.data.kinds import all_kinds, kind_of
from ncekit.data.labels.reading import Labels, read_labelled_data
from ncekit.data.labels.table import LabelRequest
from ncekit.data.modality import Modality
from ncekit.data.options import ModalitySettings, TableOptions, given_options, options_of
from ncekit.data.recordings import Recording, Skips, paths_in
from ncekit.encoders.base import Encoder
from ncekit.encoders.settings import NO_OPTIONS, ClassicSettings, SourceOptions
from ncekit.errors import InputError
from ncekit.evaluation.scores import ClassicMetrics
from ncekit.outputs import folder
from ncekit.settings import check_fields
from ncekit.training import network

OPEN_PRETRAINED = "encoders.pretrained.encoder:open_pretrained"
OPEN_JOINED = "encoders.pretrained.joined:open_joined"


def open_encoder(source: Any, device: str = "auto", options: SourceOptions = NO_OPTIONS) -> Encoder:
    """Open a source of features. A pretrained model may have to be downloaded.

    Args:
        source: A name such as "classic" or "hf:NAME", a model's folder, or a model in memory.
        device: Where a network is to run.
        options: How to use a pretrained model that `source` names.

    Returns:
        An encoder, whose `fit` adapts it to the data if it came from a name.
    """
    if is_name(source):
        check_fields(options, SourceOptions)
        if len(names := catalogue.joined_names(str(source))) > 1:
            joined: Encoder = catalogue.find(OPEN_JOINED)(names, device, options)
            return joined
        if str(source).startswith(catalogue.PRETRAINED):
            pretrained: Encoder = catalogue.find(OPEN_PRETRAINED)(str(source), device, options)
            return pretrained
        return classic_encoder(name=str(source))
    if isinstance(source, str | os.PathLike):
        return restore_encoder(folder.read(Path(source)), device)
    if not isinstance(found := getattr(source, "_source", lambda: None)(), Encoder):
        raise InputError(f"A {type(source).__name__} has no features. Probe a model such as CPC.")
    return found


def classic_encoder(**given: Any) -> Encoder:
    """Return the classic features with these `ClassicSettings`, whatever folders there are."""
    settings = ClassicSettings(**given)
    return UnfittedEncoder(ClassicMetrics.of(f"{settings.name} features", {}), settings)


def restore_encoder(stored: folder.StoredModel, device: str, **modules: Any) -> Encoder:
    """Restore the encoder of a model, or the one inside a classifier."""
    if not issubclass(network.class_inside(stored), Encoder):
        inside = catalogue.NETWORKS[stored.inside]
        raise InputError(f"{stored.path}: holds {inside.noun}, which has no features. {inside.use}")
    encoder: Encoder = network.restore(stored, device, **modules)
    return encoder


def is_name(source: Any) -> bool:
    """Whether it names an encoder. A folder of the same name comes first."""
    if not isinstance(source, str | os.PathLike) or os.path.isdir(source):  # noqa: PTH112
        return False
    return str(source) in catalogue.sources() or str(source).startswith(catalogue.PRETRAINED)


def check_options(options: SourceOptions, sources: Sequence[Any]) -> None:
    """Refuse options that none of these sources would use."""
    check_fields(options, SourceOptions)
    names = [str(source) for source in sources if is_name(source)]
    for option, value in vars(options).items():
        users = catalogue.PRETRAINED if option == "layer" else ("onnx:",)
        if value is not None and not any(name.startswith(users) for name in names):
            raise InputError(f"{option} is for a source that begins {' or '.join(users)}. Drop it.")


@dataclass(frozen=True)
class UnfittedEncoder(Encoder):
    """Features that need no training, before they have met data. `classic` suits any kind."""

    INSIDE, METRICS = "named", ClassicMetrics

    settings: ClassicSettings

    @property
    def modality(self) -> NoReturn:
        raise InputError(
            f"{self.settings.name} takes its rate, channels or size from data, and has met none. "
            "Call fit on an example, or make a classifier with probe and use that."
        )

    module = modality

    def reading(self, options: TableOptions) -> Self:
        return replace(self, settings=replace(self.settings, **given_options(options)))

    def kind_of(self, data: Any) -> type[Modality]:
        kind, name = kind_of(data, self.settings), self.settings.name
        if paths_in(data) or name == catalogue.CLASSIC:
            return kind
        return next((x for x in all_kinds() if name in x.UNTRAINED), kind)

    def read(self, data: Any, skips: Skips, labels: Sequence[str] = ()) -> Dataset:
        settings = options_of(self.settings, ModalitySettings)
        return Dataset.read(data, settings, skips, self.kind_of(data), labels)

    def read_labels(self, labels: Any, request: LabelRequest, skips: Skips) -> Labels:
        return read_labelled_data(
            labels, request, options_of(self.settings, ModalitySettings), skips
        )

    def fit(
        self, modality: Modality, recordings: Sequence[Recording], dense: bool = False
    ) -> Encoder:
        name = modality.CLASSIC if self.settings.name == catalogue.CLASSIC else self.settings.name
        kind = catalogue.find(catalogue.NETWORKS[name].location)
        encoder: Encoder = kind.for_data(modality, recordings, dense)
        return encoder.reading(options_of(self.settings, TableOptions))

    def for_embedding(self, data: Any, skips: Skips) -> Encoder:
        dataset = self.read(data, skips)
        return self.fit(dataset.modality, dataset.recordings, dense=True)

    def layout(self) -> ClassicSettings:
        return self.settings

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **modules: Any) -> Self:
        if (settings := stored.section("network", ClassicSettings)).name not in catalogue.sources():
            raise folder.damaged(stored.path / folder.CONFIG, f"{settings.name!r} is unknown here")
        return cls(stored.decode_metrics(ClassicMetrics), settings)
