"""A probe kept for use: an encoder and the estimator on top of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from ncekit.data.outputs import Columns, Written, check_output, write_rows
from ncekit.data.pooling import Rows, located, rows_of
from ncekit.data.recordings import Recording, Skips
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.linear import Linear, as_linear
from ncekit.files import PathLike
from ncekit.models import folder
from ncekit.models.cpc.fitted import Fitted
from ncekit.models.cpc.plan import Modules
from ncekit.settings.cpc import Features
from ncekit.settings.units import Per, Unit


@dataclass(frozen=True)
class Head:
    target: str
    features: Features
    unit: Unit
    classes: list[int | str] | None
    """None for a regression."""

    def describe(self) -> str:
        kind = f"one of {len(self.classes)} classes" if self.classes else "a number"
        each = f"window of {self.unit.window:g} s" if self.unit.window else self.unit.per
        return f"{self.target}, {kind}, for each {each}"


class Classifier:
    """Labels recordings. It comes from `ncekit.probe`, or from `ncekit.load`.

    `per`, `window` and `hop` default to the unit that it was probed on. One that was probed on
    frames labels an item or window by the mean over its frames.
    """

    def __init__(self, fitted: Fitted, head: Head, estimator: Any) -> None:
        self._fitted, self._head, self._estimator = fitted, head, estimator

    @property
    def classes_(self) -> Array | None:
        """The columns of `predict_proba`. None for a regression."""
        return None if self._head.classes is None else np.array(self._head.classes)

    @property
    def module_(self) -> nn.Module:
        return self._fitted.objective.network

    def predict(
        self,
        X: Any,
        *,
        per: Per | None = None,
        window: float | None = None,
        hop: float | None = None,
    ) -> Array:
        """A label, or a regression's value, for each row."""
        return self._columns(self._all_scores(X, self._unit(per, window, hop)))["label"]

    def predict_proba(
        self,
        X: Any,
        *,
        per: Per | None = None,
        window: float | None = None,
        hop: float | None = None,
    ) -> Array:
        """(rows, classes)."""
        if not self._has_probabilities():
            raise InputError("This estimator gives no probabilities. Use predict.")
        return self._all_scores(X, self._unit(per, window, hop))

    def label(
        self,
        X: Any,
        output: PathLike,
        *,
        per: Per | None = None,
        window: float | None = None,
        hop: float | None = None,
        strict: bool = False,
    ) -> Written:
        """Stream labels, with paths, times and probabilities, to a .npz, .parquet or .csv file."""
        unit, skips = self._unit(per, window, hop), Skips(strict)
        check_output(Path(output))
        recordings = self._fitted.index(X, skips)
        parts = self._rows(recordings, skips, unit)
        columns = located(parts, recordings, self._columns)
        return write_rows(Path(output), columns, [x.name for x in recordings], skips)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model folder, with the encoder inside, which `ncekit.load` reads."""
        linear, fitted = as_linear(self._estimator), self._fitted
        if linear is None:
            raise InputError(
                f"A {type(self._estimator).__name__} can't be stored without pickle. Use the "
                "default estimator or a plain linear one, or save the model and probe it again."
            )
        folder.check_destination(Path(path), overwrite)
        config = {"model": "classifier", "head": self._head, "network": fitted.layout()}
        head = {"head.weight": torch.tensor(linear.weight), "head.bias": torch.tensor(linear.bias)}
        folder.write(Path(path), config, fitted.weights() | head, fitted.metrics)

    @classmethod
    def _restore(cls, stored: folder.Stored, device: str, **own: nn.Module) -> Self:
        head, fitted = stored.section("head", Head), Fitted.restore(stored, Modules(**own), device)
        loss = fitted.objective.loss
        width = loss.context_width if head.features == "c" else loss.latent_width
        shape = (len(head.classes or [0]), width * (1 if head.unit.per == "frame" else 2))
        weight, bias = (stored.weights.get(f"head.{x}", torch.zeros(0)) for x in ("weight", "bias"))
        if weight.shape != shape or bias.shape != shape[:1]:
            raise folder.damaged(stored.path / folder.CONFIG, "its head doesn't fit the weights")
        classes = np.array(head.classes) if head.classes else None
        return cls(fitted, head, Linear(weight.float().numpy(), bias.float().numpy(), classes))

    def _unit(self, per: Per | None, window: float | None, hop: float | None) -> Unit:
        probed = self._head.unit
        if per == "frame" and probed.per != "frame":
            raise InputError(
                "This classifier wasn't probed on frames, so it can't label them. "
                "Use --per window, or probe again with --per frame."
            )
        if (per or probed.per) == "window" and not window:
            return Unit("window", probed.window, hop or probed.hop)
        return Unit(per or probed.per, window, hop)

    def _all_scores(self, X: Any, unit: Unit) -> Array:
        skips = Skips(strict=True)
        parts = self._rows(self._fitted.index(X, skips), skips, unit)
        return np.concatenate([rows.values for rows in parts])

    def _rows(self, recordings: Sequence[Recording], skips: Skips, unit: Unit) -> Iterator[Rows]:
        blocks = self._fitted.blocks(recordings, skips, self._head.features)
        by_frame = self._head.unit.per == "frame"
        if by_frame:
            blocks = (block.holding(self._scores(block.values)) for block in blocks)
        plan = self._fitted.plan
        for rows in rows_of(blocks, recordings, plan.filled(unit), plan.domain):
            if not by_frame:
                yield replace(rows, values=self._scores(rows.values))
            else:  # The means come first, and the deviations aren't wanted.
                yield replace(rows, values=rows.values[:, : len(self._head.classes or [0])])

    def _scores(self, features: Array) -> Array:
        """(rows, classes), or (rows, 1) for a regression."""
        if self._has_probabilities():
            return np.asarray(self._estimator.predict_proba(features), np.float32)
        predictions = self._estimator.predict(features)[:, None]
        classes = self.classes_
        return np.asarray(predictions if classes is None else predictions == classes, np.float32)

    def _has_probabilities(self) -> bool:
        return self._head.classes is not None and hasattr(self._estimator, "predict_proba")

    def _columns(self, scores: Array) -> Columns:
        if (classes := self.classes_) is None:
            return {"label": scores[:, 0]}
        labels = {"label": classes[scores.argmax(1)]}
        return labels | {"probability": scores.max(1)} if self._has_probabilities() else labels
