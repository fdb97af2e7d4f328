"""An estimator on top of features: its scores, its labels and its weights."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ncekit import folder
from ncekit.data.outputs import Columns
from ncekit.data.recordings import Floats
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.evaluation.linear import Linear, as_linear
from ncekit.folder.network import StoredNetwork
from ncekit.labelling.head import Head
from ncekit.training.task import Tensors, under

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Judge:
    head: Head
    estimator: Any

    @property
    def classes(self) -> Array | None:
        return None if self.head.classes is None else np.array(self.head.classes)

    @property
    def has_probabilities(self) -> bool:
        return self.head.classes is not None and hasattr(self.estimator, "predict_proba")

    def check_probabilities(self) -> None:
        if not self.has_probabilities:
            raise InputError("This estimator gives no probabilities. Use predict.")

    def scores(self, features: Floats) -> Floats:
        """(rows, classes), or (rows, 1) for a regression."""
        if self.has_probabilities:
            return np.asarray(self.estimator.predict_proba(features), np.float32)
        predictions = self.estimator.predict(features)[:, None]
        classes = self.classes
        return np.asarray(predictions if classes is None else predictions == classes, np.float32)

    def columns(self, scores: Floats) -> Columns:
        if (classes := self.classes) is None:
            return {"label": scores[:, 0]}
        best = scores.argmax(1)
        if self.head.threshold is not None:
            best = (1 + scores[:, 1:].argmax(1)) * (scores[:, 1:].max(1) >= self.head.threshold)
        labels = {"label": classes[best]}
        if self.has_probabilities:
            labels["probability"] = scores[np.arange(len(best)), best]
        return labels

    def weights(self) -> Tensors:
        if (linear := as_linear(self.estimator)) is None:
            raise InputError(
                f"A {type(self.estimator).__name__} can't be stored without pickle. Use "
                "the default estimator or a plain linear one, or save the model and probe it again."
            )
        return {"head.weight": torch.tensor(linear.weight), "head.bias": torch.tensor(linear.bias)}

    def save(self, network: StoredNetwork, path: Path, overwrite: bool) -> None:
        weights = self.weights()
        with folder.claimed(path, overwrite):
            network.store(path, {"model": folder.CLASSIFIER, "head": self.head}, weights)

    def layers(self) -> tuple[list[nn.Module], str]:
        """Modules that give its scores, and what to call those."""
        weights = under("head", self.weights())
        layer = nn.utils.skip_init(nn.Linear, *weights["weight"].shape[::-1])
        layer.load_state_dict(weights)
        return ([layer, nn.Softmax(1)], "probability") if self.head.classes else ([layer], "value")

    def digest(self, width: int) -> str:
        """Any estimator is known by its scores for fixed features."""
        rows = np.random.default_rng(0).normal(0, 0.1, (64, width)).astype(np.float32)
        linear = as_linear(self.estimator)
        parts = (linear.weight, linear.bias) if linear else (self.scores(rows),)
        return hashlib.sha256(b"".join(x.tobytes() for x in parts)).hexdigest()

    @staticmethod
    def stored_estimator(stored: folder.Stored, head: Head, width: int) -> Linear:
        shape = (len(head.classes or [0]), width)
        weight, bias = (stored.weights.get(f"head.{x}", torch.zeros(0)) for x in ("weight", "bias"))
        if weight.shape != shape or bias.shape != shape[:1]:
            raise folder.damaged(stored.path / folder.CONFIG, "its head doesn't fit the weights")
        classes = np.array(head.classes) if head.classes else None
        return Linear(weight.float().numpy(), bias.float().numpy(), classes)


def check_values(values: Array, name: str, target: str, regression: bool) -> None:
    place, count = f"{name}, column {target}", len(np.unique(values))
    if count < 2:
        raise InputError(
            f"{place}: every label is '{values[0]}'. Label some that differ or, in recordings, "
            "add --background to find these among all else."
        )
    if count > MAX_CLASSES and not regression:
        raise InputError(
            f"{place}: has {count:,} classes, and the most is {MAX_CLASSES:,}. "
            "For a continuous target, add --regression."
        )
