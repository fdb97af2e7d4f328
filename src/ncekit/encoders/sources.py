"""Opening a SOURCE of features: a model, its folder, or the name of an untrained encoder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from torch import nn

from ncekit import catalogue
from ncekit.data.kinds import KINDS, check_settings, kind_of
from ncekit.data.labels.reading import Labels, read_labelled_data
from ncekit.data.labels.table import LabelRequest
from ncekit.data.modality import Modality
from ncekit.data.options import ModalitySettings, TableOptions
from ncekit.data.recordings import Recording, Skips, paths_in
from ncekit.encoders.base import Encoder, Source
from ncekit.encoders.classic_settings import ClassicSettings
from ncekit.encoders.settings import AS_IT_COMES, SourceOptions
from ncekit.errors import InputError
from ncekit.evaluation.scores import ClassicMetrics
from ncekit.outputs import folder
from ncekit.settings import check_fields
from ncekit.training import network

PRETRAINED = "encoders.pretrained.source:Pretrained"


@dataclass(frozen=True)
class Named(Source):
    """An encoder that needs no training, before it has met data. `classic` suits any kind."""

    INSIDE, METRICS = "named", ClassicMetrics

    settings: ClassicSettings

    @classmethod
    def of(cls, settings: ClassicSettings) -> Self:
        return cls(ClassicMetrics.of(f"{settings.name} features", {}), settings)

    def read_labels(self, labels: Any, request: LabelRequest, skips: Skips) -> Labels:
        return read_labelled_data(labels, request, ModalitySettings.of(self.settings), skips)

    def bind(
        self, modality: Modality, recordings: Sequence[Recording], dense: bool = False
    ) -> Encoder:
        name = modality.CLASSIC if self.settings.name == catalogue.CLASSIC else self.settings.name
        kind = catalogue.find(catalogue.NETWORKS[name].location)
        encoder: Encoder = kind.for_data(modality, recordings, dense)
        return encoder

    def encoder_for(self, data: Any, skips: Skips) -> Encoder:
        return self.bind(*self._read(data, skips), dense=True).reading(
            TableOptions.of(self.settings)
        )

    def open_data(
        self, data: Any, skips: Skips, labels: Sequence[str] = ()
    ) -> tuple[Encoder, list[Recording]]:
        whole, recordings = self._read(data, skips)
        encoder = self.bind(whole.without(labels), recordings)
        encoder = encoder.reading(TableOptions.of(self.settings))
        is_read = encoder.modality.reads_like(whole)
        return encoder, recordings if is_read else encoder.index(data, skips)

    def reading(self, options: TableOptions) -> Self:
        return replace(self, settings=replace(self.settings, **options.given()))

    def layout(self) -> ClassicSettings:
        return self.settings

    @classmethod
    def restore(cls, stored: folder.StoredModel, device: str, **own: nn.Module) -> Self:
        if (settings := stored.section("network", ClassicSettings)).name not in catalogue.sources():
            raise folder.damaged(stored.path / folder.CONFIG, f"{settings.name!r} is unknown here")
        return cls(stored.findings(ClassicMetrics), settings)

    def without_data(self) -> Encoder:
        """Return the encoder, if it needn't meet data first."""
        raise InputError(
            f"{self.settings.name} takes its rate, channels or size from data, and has met none. "
            "Call fit on an example, or make a classifier with probe and use that."
        )

    def kind_of(self, data: Any) -> type[Modality]:
        own = [kind for kind in KINDS.values() if self.settings.name in kind.UNTRAINED]
        return own[0] if own and not paths_in(data) else kind_of(data, self.settings)

    def _read(self, data: Any, skips: Skips) -> tuple[Modality, list[Recording]]:
        check_settings(kind := self.kind_of(data), settings := ModalitySettings.of(self.settings))
        return kind.from_data(settings, data, skips)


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


def open_named(settings: ClassicSettings, device: str) -> Named:
    """Open the source that the settings name. A pretrained one may have to be downloaded."""
    if not settings.name.startswith(catalogue.PRETRAINED):
        return Named.of(settings)
    named: Named = catalogue.find(PRETRAINED).open(settings, device)
    return named


def open_source(source: Any, device: str, options: SourceOptions = AS_IT_COMES) -> Source:
    """Open a name or a folder, or take the source from a model that is in memory."""
    if is_name(source):
        check_fields(options, SourceOptions)
        return open_named(ClassicSettings(name=str(source), **vars(options)), device)
    if isinstance(source, str | os.PathLike):
        return restore_source(folder.read(Path(source)), device)
    if not isinstance(found := getattr(source, "_source", lambda: None)(), Source):
        raise InputError(f"A {type(source).__name__} has no features. Probe a model such as CPC.")
    return found


def restore_source(stored: folder.StoredModel, device: str, **own: nn.Module) -> Source:
    """Restore the encoder of a model, or the one inside a classifier."""
    if not issubclass(network.class_inside(stored), Source):
        inside = catalogue.NETWORKS[stored.inside]
        raise InputError(f"{stored.path}: holds {inside.noun}, which has no features. {inside.use}")
    source: Source = network.restore(stored, device, **own)
    return source
