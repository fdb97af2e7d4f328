"""The sources that `label` tries: a pretrained model, its own training and classic features."""

from dataclasses import dataclass, field, fields
from typing import Any

from ncekit import catalogue
from ncekit.data.options import MAX_AUDIBLE_RATE
from ncekit.data.recordings import Skips
from ncekit.data.sequence_modality import SequenceModality
from ncekit.encoders.base import Encoder
from ncekit.encoders.opening import classic_encoder, open_encoder
from ncekit.encoders.settings import SourceOptions
from ncekit.encoders.store import FeatureStore
from ncekit.errors import InputError, warn
from ncekit.evaluation.scores import CLASSIC, TRAINED
from ncekit.labelling.candidates import make_candidates
from ncekit.labelling.inputs import Inputs
from ncekit.labelling.task import Candidate
from ncekit.outputs.metrics import duration
from ncekit.progress import announce

# Passes over the text, after which word vectors gain little.
EPOCHS = 20


@dataclass
class Lineup:
    """Gathers the sources, and notes for the user on each that is left out or in doubt."""

    inputs: Inputs
    device: str
    leading: dict[str, Encoder] = field(default_factory=dict)
    """Those expected to beat classic features, the likeliest first."""
    trailing: dict[str, Encoder] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_pretrained(self, wanted: bool, named: str | None, layer: int | None) -> None:
        """Open the `named` pretrained model or the default one, and say how long it takes."""
        modality, recordings = self.inputs.modality, self.inputs.dataset.recordings
        if layer is not None and not (wanted and (named or modality.PRETRAINED)):
            raise InputError("layer is for a pretrained model, and none is used. Drop --layer.")
        if not (name := named or modality.PRETRAINED):
            self.notes.append(f"No pretrained model was tried, as none suits {modality.NOUN}.")
            return
        if not wanted:
            self.notes.append("No pretrained model was tried, because of --no-pretrained.")
            return
        try:
            source = open_encoder(name, self.device, SourceOptions(layer))
            encoder = source.fit(modality, recordings)
            lacking = FeatureStore(encoder, recordings, Skips(strict=False)).lacking()
            seconds = encoder.estimate_seconds(lacking) if lacking else 0
        except InputError as error:
            if named or layer is not None:
                raise
            self._warn(f"No pretrained model was tried, which may cost much accuracy. {error}")
            return
        announce(
            f"The pretrained model, {name}, will take about {duration(max(1, round(seconds)))}."
        )
        self.notes += [modality.PRETRAINED_LIMIT] * bool(modality.PRETRAINED_LIMIT and not named)
        rate = modality.rate if isinstance(modality, SequenceModality) else 0
        if doubt := rate > MAX_AUDIBLE_RATE and not named:
            self._warn(
                "The pretrained model is kept only if the labels favour it: it was made for "
                f"speech, and sound at {rate:,} Hz may be ultrasound."
            )
        (self.trailing if doubt else self.leading)[name] = source

    def add_trained(self, minutes: float, seed: int, strict: bool, can_compare: bool) -> None:
        """Train our own network on the data, with no labels."""
        if not minutes:
            self.notes.append("No network was trained, because of --minutes 0.")
            return
        if not can_compare and (self.leading or self.inputs.modality.CLASSIC_LEADS):
            self.notes.append("No network was trained, as the labels are too few to compare it.")
            return
        run = {"minutes": minutes, "seed": seed, "strict": strict, "device": self.device}
        try:
            encoder = train(self.inputs, run)
        except InputError as error:
            self._warn(f"No network was trained. {error}")
            return
        verdict = encoder.metrics.verdict
        if verdict.outcome != "learned":
            self.notes.append(f"The training's verdict is {verdict.outcome}. {verdict.summary}")
        trails = self.inputs.modality.CLASSIC_LEADS or verdict.outcome == "failed"
        (self.trailing if trails else self.leading)[TRAINED] = encoder

    def add_untrained(self) -> None:
        """Add the features that need no training and aren't the classic ones."""
        for name in (modality := self.inputs.modality).UNTRAINED:
            self.leading[name] = classic_encoder(name=name, kind=modality.name())

    def candidates(self) -> dict[str, Candidate]:
        """Return the candidates, the default first."""
        inputs = self.inputs
        classic = classic_encoder(kind=inputs.modality.name())
        first, *others = (self.leading | {CLASSIC: classic} | self.trailing).items()
        # Classic features are a baseline of any other first source.
        sources = [first, *(x for x in others if x[0] != CLASSIC)]
        has_classes = not (inputs.labels.regression or inputs.request.background)
        return make_candidates(
            sources, inputs.labels.dataset, inputs.dataset if has_classes else None
        )

    @property
    def lacks_pretrained(self) -> bool:
        """Whether a pretrained model suits the data, and isn't among the sources."""
        names = self.leading | self.trailing
        is_tried = any(name.startswith(catalogue.PRETRAINED) for name in names)
        return bool(self.inputs.modality.PRETRAINED) and not is_tried

    def _warn(self, note: str) -> None:
        self.notes.append(note)
        warn(note)


def train(inputs: Inputs, run: dict[str, Any]) -> Encoder:
    """Fit the method that suits the data, with those of the settings that it takes."""
    method = catalogue.METHODS[inputs.modality.METHOD]
    usual, taken = (
        type(inputs.settings)(),
        {x.name for x in fields(catalogue.find(method.settings))},
    )
    given = {name: x for name, x in vars(inputs.settings).items() if x != getattr(usual, name)}
    settings = {name: x for name, x in (given | run | {"epochs": EPOCHS}).items() if name in taken}
    announce(f"Training {method.name} on the data for up to {duration(60 * run['minutes'])}.")
    encoder: Encoder = catalogue.find(method.model)(**settings).fit(inputs.dataset.data)._source()
    if encoder.metrics.run.ending == "interrupted":
        raise KeyboardInterrupt
    return encoder
