"""The encoders that a probe compares: the first source, its baselines, and any others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ncekit import catalogue
from ncekit.cpc.settings import Features
from ncekit.data.dataset import Dataset
from ncekit.data.modality import Modality
from ncekit.data.recordings import Recording
from ncekit.encoders.base import Encoder
from ncekit.encoders.opening import check_options, classic_encoder, open_encoder
from ncekit.encoders.settings import NO_OPTIONS, SourceOptions, short_name, source_name
from ncekit.errors import InputError
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.scores import CLASSIC, TRAINED, UNTRAINED
from ncekit.labelling.task import Candidate


@dataclass(frozen=True)
class Sources:
    """The sources of a probe, each under the name that the user gave it."""

    first: Encoder
    name: str
    others: Mapping[str, Encoder]

    @classmethod
    def open(
        cls, first: Any, others: Sequence[Any], device: str, options: SourceOptions = NO_OPTIONS
    ) -> "Sources":
        check_options(options, [first, *others])
        opened: dict[str, Encoder] = {}
        for other in others:
            name, number = source_name(other), 1
            while name in (*opened, TRAINED, UNTRAINED) and not isinstance(other, str):
                name = f"{source_name(other)} {(number := number + 1)}"
            opened[name] = open_encoder(other, device, options)
        return cls(open_encoder(first, device, options), source_name(first), opened)

    def candidates(
        self,
        labelled: Dataset,
        features: Features,
        given: Fit | None,
        unlabelled: Dataset | None = None,
    ) -> dict[str, Candidate]:
        """Make a candidate of each encoder."""
        modality = labelled.modality

        def fit(name: str, source: Encoder) -> Encoder:
            try:
                return source.fit(modality, labelled.recordings)
            except InputError as error:
                raise InputError(f"{name}: {error}") from error

        def index(reader: Modality) -> list[Recording]:
            return unlabelled.read_by(reader).recordings if unlabelled else []

        indexed = index(modality)

        def candidate(encoder: Encoder, title: str) -> Candidate:
            recordings = labelled.read_by(encoder.modality).recordings
            others = index(encoder.modality)
            if [x.title for x in recordings] != [x.title for x in labelled.recordings]:
                raise InputError(
                    f"The {title} find other recordings than the first source. Probe them alone."
                )
            return Candidate(encoder.for_classifier(others), title, recordings, given, others)

        def add(name: str, encoder: Encoder, title: str | None) -> None:
            key, number = short_name(name), 1
            while key in found:
                key = f"{short_name(name)} {(number := number + 1)}"
            found[key] = replace(candidate(encoder, title or f"features of {key}"), name=name)

        first, found = fit(self.name, self.first).select(features), dict[str, Candidate]()
        untrained = first.before_training()
        add(TRAINED if untrained else self.name, first, first.title)
        if untrained:
            add(UNTRAINED, untrained, "untrained network")
        if first.INSIDE != modality.CLASSIC:
            add(CLASSIC, classic := fit(CLASSIC, classic_encoder()), classic.title)
        for name, source in self.others.items():
            encoder = fit(name, source)
            namesakes = [x.encoder.fingerprint() for x in found.values() if x.name == name]
            if namesakes and encoder.for_classifier(indexed).fingerprint() in namesakes:
                continue
            titled = name in (TRAINED, *catalogue.sources()) or encoder.is_pretrained
            add(f"./{name}" if namesakes else name, encoder, encoder.title if titled else None)
        return found
