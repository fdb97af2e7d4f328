"""The encoders that a probe compares: the first source, its baselines, and any others."""

from collections.abc import Collection, Sequence
from itertools import chain, count
from typing import Any

from ncekit import catalogue
from ncekit.catalogue import short_name, source_name
from ncekit.data.dataset import Dataset
from ncekit.encoders.base import Encoder
from ncekit.encoders.opening import check_options, classic_encoder, open_encoder
from ncekit.encoders.settings import SourceOptions
from ncekit.errors import InputError
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.scores import CLASSIC, TRAINED, UNTRAINED
from ncekit.labelling.task import Candidate
from ncekit.settings import Features


def open_sources(
    first: Any, others: Sequence[Any], device: str, options: SourceOptions
) -> list[tuple[str, Encoder]]:
    """Open the sources of a probe, each under the name that the user gave it."""
    check_options(options, [first, *others])
    opened: dict[str, Encoder] = {}
    for other in others:
        name = source_name(other)
        name = name if isinstance(other, str) else _unused(name, [*opened, TRAINED, UNTRAINED])
        opened[name] = open_encoder(other, device, options)
    return [(source_name(first), open_encoder(first, device, options)), *opened.items()]


def make_candidates(
    sources: Sequence[tuple[str, Encoder]],
    labelled: Dataset,
    unlabelled: Dataset | None,
    features: Features = "c",
    given: Fit | None = None,
) -> dict[str, Candidate]:
    """Make a candidate of each named source, with the first one's baselines after it.

    Each is under a name that holds no folder. `given` is the user's estimator.
    """
    modality, found = labelled.modality, dict[str, Candidate]()

    def fitted(name: str, source: Encoder) -> Encoder:
        try:
            return source.fit(modality, labelled.recordings)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error

    def add(name: str, encoder: Encoder, title: str | None) -> None:
        others = unlabelled.read_by(encoder.modality).recordings if unlabelled else []
        encoder = encoder.for_classifier(others)
        if namesakes := [x.encoder.fingerprint() for x in found.values() if x.name == name]:
            if encoder.fingerprint() in namesakes:
                return
            name = f"./{name}"
        key = _unused(short_name(name), found)
        title = title or f"features of {key}"
        recordings = labelled.read_by(encoder.modality).recordings
        if [x.title for x in recordings] != [x.title for x in labelled.recordings]:
            raise InputError(
                f"The {title} find other recordings than the first source. Probe them alone."
            )
        found[key] = Candidate(encoder, title, recordings, given, others, name)

    (name, source), *compared = sources
    first = fitted(name, source).select(features)
    untrained = first.before_training()
    add(TRAINED if untrained else name, first, first.title)
    if untrained:
        add(UNTRAINED, untrained, "untrained network")
    if first.INSIDE != modality.CLASSIC:
        add(CLASSIC, classic := fitted(CLASSIC, classic_encoder()), classic.title)
    for name, source in compared:
        encoder = fitted(name, source)
        is_titled = name in (TRAINED, *catalogue.sources()) or encoder.is_pretrained
        add(name, encoder, encoder.title if is_titled else None)
    return found


def _unused(name: str, taken: Collection[str]) -> str:
    """Put a number after a name if it is taken."""
    return next(x for x in chain([name], (f"{name} {n}" for n in count(2))) if x not in taken)
