"""The probe's task for labels of items, windows or frames: classification, or regression."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ncekit.data.recordings import Skips
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array, Estimate
from ncekit.evaluation.linear import Fit
from ncekit.evaluation.probe import CrossValidation, Outcome
from ncekit.evaluation.scores import ProbeScores, Question
from ncekit.evaluation.splits import Examples, Split, make_split
from ncekit.features.store import FeatureStore, blocks_of
from ncekit.labelling.head import Head
from ncekit.labelling.task import Candidate, Evidence, SkippedError
from ncekit.modalities.base import Labelled
from ncekit.progress import progress
from ncekit.settings.units import Unit

MAX_CLASSES = 1000
MIN_TO_CHOOSE = 3
"""The training labels that a usual class needs, for a choice between sources to mean anything."""


@dataclass(frozen=True)
class FeatureTrial:
    candidate: Candidate
    features: Any
    """(examples, width)."""
    fit: Fit
    outcome: Outcome


class Classification:
    """The first candidate's modality decides what the examples are."""

    def __init__(
        self,
        first: Candidate,
        labelled: Labelled,
        question: Question,
        unit: Unit,
        skips: Skips,
        must_score: bool = True,
    ) -> None:
        self.modality, self.labelled = first.encoder.modality, labelled
        self.question, self.unit, self.skips = question, self.modality.filled(unit), skips
        self.regression = labelled.labels.regression
        examples = self.modality.examples(labelled, self.unit, first.encoder.width, skips)
        self.used, sources = np.unique(examples.source, return_inverse=True)
        self._check(examples.values)
        examples = replace(examples, source=sources)
        try:
            self.test = self._cross_validation(examples)
        except InputError:
            if must_score:
                raise
            self.test = CrossValidation(
                examples, Split([], examples.recording, ""), self.regression
            )
        self.folds = len(self.test.split.folds)

    def run(self, candidate: Candidate) -> FeatureTrial:
        encoder, examples = candidate.encoder, self.test.examples
        recordings = [candidate.recordings[number] for number in self.used]

        def compute() -> Any:
            features = encoder.modality.gather(
                blocks_of(encoder, recordings, self.skips), examples, self.unit
            )
            SkippedError.check(recordings, self.skips)
            return features

        spans = (self.unit.per, examples.source, examples.start, examples.end)
        features = FeatureStore(encoder, recordings, self.skips).array(spans, compute)
        fit = encoder.head_fit(self.regression, candidate.given)
        with progress(f"Probing the {candidate.title}") as update:
            return FeatureTrial(candidate, features, fit, self.test.run(features, fit, update))

    def compare(self, trials: Mapping[str, FeatureTrial], titles: dict[str, str]) -> ProbeScores:
        outcomes = {name: x.outcome for name, x in trials.items()}
        first = next(iter(trials.values()))
        return self.test.compare(self.question, outcomes, first.features, titles)

    def validate(self, trials: Mapping[str, FeatureTrial], fold: int) -> dict[str, float] | None:
        rows = self.test.split.folds[fold][0]
        firsts = rows[np.unique(self.test.examples.label[rows], return_index=True)[1]]
        if np.median(np.bincount(self.test.classes[firsts])) < MIN_TO_CHOOSE:
            return None
        try:
            inner = self._cross_validation(replace(self.test.examples.take(rows), test=None))
        except InputError:
            return None
        folds = inner.split.folds
        return {name: inner.score(x.features[rows], x.fit, folds) for name, x in trials.items()}

    def combined(self, chosen: list[FeatureTrial]) -> Estimate:
        folds = np.repeat(range(self.folds), [len(test) for _, test in self.test.split.folds])
        predictions = np.stack([trial.outcome.predictions for trial in chosen])
        return self.test.estimate(predictions[folds, np.arange(len(folds))])

    def fit(self, trial: FeatureTrial, calibrate: bool) -> tuple[Head, Any, Evidence | None]:
        examples, encoder = self.test.examples, trial.candidate.encoder
        classes = None if self.regression else np.unique(examples.values).tolist()
        unit = encoder.modality.unit_to_predict(self.unit, self.labelled, examples)
        head = Head(self.question.target, encoder.features, unit, classes)
        fitted = trial.fit(trial.features, examples.values)
        if not calibrate or classes is None:
            return head, fitted, None
        held_out = np.full((len(examples.values), len(classes)), np.nan)
        with suppress(InputError):
            for train, test in self._cross_validation(replace(examples, test=None)).split.folds:
                part = trial.fit(trial.features[train], examples.values[train])
                if len(part.classes_) == len(classes) and hasattr(part, "predict_proba"):
                    held_out[test] = part.predict_proba(trial.features[test])
        recordings = [trial.candidate.recordings[number] for number in self.used]
        return head, fitted, Evidence(examples, recordings, trial.features, held_out)

    def _cross_validation(self, examples: Examples) -> CrossValidation:
        group, modality = self.question.group, self.modality
        split = make_split(examples, self.regression, group, modality.gap, modality.ITEM)
        return CrossValidation(examples, split, self.regression)

    def _check(self, values: Array) -> None:
        place = f"{self.labelled.labels.table.name}, column {self.question.target}"
        count = len(np.unique(values))
        if count < 2:
            raise InputError(
                f"{place}: every label is '{values[0]}'. Label some that differ or, in recordings, "
                "add --background to find these among all else."
            )
        if count > MAX_CLASSES and not self.regression:
            raise InputError(
                f"{place}: has {count:,} classes, and the most is {MAX_CLASSES:,}. "
                "For a continuous target, add --regression."
            )
