"""Comparing sets of features by how well one estimator does on each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ncekit.evaluation.intervals import Array, Estimate, proportion, ratio
from ncekit.evaluation.maps import make_map
from ncekit.evaluation.scores import (
    CLASSIC,
    TRAINED,
    UNTRAINED,
    Confusion,
    Curve,
    ProbeScores,
    Question,
)
from ncekit.evaluation.splits import Examples, Split

Fit = Callable[[Array, Array], Any]
CURVE_SIZES = (1, 2, 5, 10, 20, 50, 100, 500)
CURVE_DRAWS, CURVE_ROWS, CURVE_TESTS = 5, 4000, 10_000


@dataclass(frozen=True)
class Trial:
    """One set of features on the split: its prediction for each test row, and its curve."""

    predictions: Array
    curve: dict[int, float]


class Probe:
    """Every set of features gets the same folds, and the same draws of few labels."""

    def __init__(self, examples: Examples, split: Split, regression: bool, fit: Fit) -> None:
        self.examples, self.split, self.regression, self.fit = examples, split, regression, fit
        self.tested = np.concatenate([test for _, test in split.folds])
        self.truth = examples.values[self.tested]
        self.classes = np.unique(
            examples.values * 0 if regression else examples.values, return_inverse=True
        )[1]
        self.draws = self._draws()

    def run(
        self, features: Array, report: Callable[[float], None], fit: Fit | None = None
    ) -> Trial:
        """`fit` is for features that need an estimator of their own."""
        total = sum(
            len(train) for folds in (self.split.folds, *self.draws.values()) for train, _ in folds
        )
        done = 0

        def predict(train: Array, test: Array) -> Array:
            nonlocal done
            values = self.examples.values[train]
            done += len(train)
            if (values == values[0]).all():
                return np.repeat(values[0], len(test))
            predictions = (fit or self.fit)(features[train], values).predict(features[test])
            report(done / total)
            return np.asarray(predictions)

        def score(folds: list[tuple[Array, Array]]) -> float:
            truth = self.examples.values[np.concatenate([test for _, test in folds])]
            gains, totals = self._gains(np.concatenate([predict(*fold) for fold in folds]), truth)
            return float(gains.sum() / totals.sum())

        predictions = np.concatenate([predict(*fold) for fold in self.split.folds])
        curve = {}
        for size, folds in self.draws.items():
            try:
                curve[size] = score(folds)
            except ValueError:  # A user's estimator may need more rows, as nearest neighbours do.
                continue
        return Trial(predictions, curve)

    def compare(
        self, question: Question, trials: Mapping[str, Trial], features: Array, classic: str
    ) -> ProbeScores:
        clusters = self.split.clusters[self.tested]
        gains = {
            name: self._gains(trial.predictions, self.truth)[0] for name, trial in trials.items()
        }
        totals = self._gains(self.truth, self.truth)[1]
        labels = len(np.unique(self.examples.label[self.tested]))
        scores = {
            name: _capped(ratio(gain, totals, clusters))
            if self.regression
            else proportion(gain, clusters, labels)
            for name, gain in gains.items()
        }
        leads = {
            name: ratio(gains[TRAINED] - gains[name], totals, clusters)
            for name in (UNTRAINED, CLASSIC)
        }
        helped, summary = conclude(leads, names := feature_names(classic))
        guess = (
            0.0
            if self.regression
            else np.unique(self.truth, return_counts=True)[1].max() / len(self.truth)
        )
        if scores[TRAINED].low <= guess:
            helped = "no" if helped == "no" else "unclear"
            summary = (
                "The probe isn't clearly better than always giving the same answer. "
                "Check the labels, or add more."
            )
        confusion = None if self.regression else self._confusion(trials[TRAINED].predictions)
        colours = self.examples.values if self.regression else self.examples.values.astype(str)
        sizes = [n for n in self.draws if all(n in trial.curve for trial in trials.values())]
        return ProbeScores(
            question=question,
            metric="r2" if self.regression else "accuracy",
            names=names,
            scores=scores,
            leads=leads,
            helped=helped,
            summary=summary,
            split=self.split.method,
            labels=len(np.unique(self.examples.label)),
            tested=len(self.tested),
            balanced_accuracy=None if confusion is None else _balanced(np.array(confusion.counts)),
            confusion=confusion,
            curve=Curve(
                [*sizes, self._most_labels()],
                {
                    name: [*(trial.curve[n] for n in sizes), scores[name].value]
                    for name, trial in trials.items()
                },
            ),
            map=make_map(features, colours),
        )

    def _gains(self, predictions: Array, truth: Array) -> tuple[Array, Array]:
        """Accuracy and R² are both the sum of one array over the sum of another."""
        if not self.regression:
            return (predictions == truth).astype(float), np.ones(len(truth))
        spread = (truth - truth.mean()) ** 2 + 1e-12 * self.examples.values.var()
        return spread - (predictions - truth) ** 2, spread

    def _confusion(self, predictions: Array) -> Confusion:
        classes = np.unique(self.examples.values)
        cells = classes.searchsorted(self.truth) * len(classes) + classes.searchsorted(predictions)
        counts = np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1)
        return Confusion(classes.astype(str).tolist(), counts.tolist())

    def _most_labels(self) -> int:
        """How many labels a class has in a fold's training rows, on average."""
        train = self.split.folds[0][0]
        return max(
            1,
            round(len(np.unique(self.examples.label[train])) / len(np.unique(self.classes[train]))),
        )

    def _draws(self) -> dict[int, list[tuple[Array, Array]]]:
        """For each point of the curve, folds that train on so many labels of each class."""
        rng, folds = np.random.default_rng(0), self.split.folds
        sizes = [
            n for n in CURVE_SIZES if (5 if self.regression else 1) <= n < 0.8 * self._most_labels()
        ]
        draws: dict[int, list[tuple[Array, Array]]] = {size: [] for size in sizes}
        for number in range(max(len(folds), CURVE_DRAWS)):
            train, test = folds[number % len(folds)]
            labels, first, of_row = np.unique(self.examples.label[train], True, True)
            classes = self.classes[train][first]
            order = np.lexsort((rng.random(len(labels)), classes))
            rank = np.empty(len(labels), int)
            rank[order] = np.arange(len(labels)) - classes[order].searchsorted(classes[order])
            for size in sizes:
                rows = train[rank[of_row] < size]
                # Large draws vary little, so one for each fold will do.
                if number < len(folds) or len(rows) < CURVE_ROWS / 4:
                    most = max(CURVE_ROWS, size * (classes.max() + 1))
                    draws[size].append(
                        (rng.permutation(rows)[:most], rng.permutation(test)[:CURVE_TESTS])
                    )
        return draws


def _capped(estimate: Estimate) -> Estimate:
    return Estimate(estimate.value, estimate.low, min(estimate.high, 1.0))


def _balanced(counts: Array) -> float:
    present = counts.sum(1) > 0
    return float(np.mean(counts.diagonal()[present] / counts.sum(1)[present]))


def feature_names(classic: str) -> dict[str, str]:
    return {
        TRAINED: "trained network",
        UNTRAINED: "untrained network",
        CLASSIC: f"classic {classic} features",
    }


def conclude(
    leads: Mapping[str, Estimate], names: Mapping[str, str]
) -> tuple[Literal["yes", "no", "unclear"], str]:
    names = {name: f"the {names[name]}" for name in leads}
    beaten = [names[name] for name, lead in leads.items() if lead.low > 0]
    better = [names[name] for name, lead in leads.items() if lead.high < 0]
    level = [name for name in names.values() if name not in beaten + better]
    if better:
        return "no", (
            f"Training didn't help here: {' and '.join(better)} did better. "
            "Train for longer, or on more recordings like these."
        )
    if level:
        start = f"The trained features beat {beaten[0]}, but" if beaten else "No clear gain:"
        return "unclear", (
            f"{start} {' and '.join(level)} did about as well. More test labels would show a "
            "small gain."
        )
    return "yes", f"Training helped: the trained features beat {' and '.join(beaten)}."
