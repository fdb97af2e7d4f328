"""Contrastive predictive coding, as a scikit-learn transformer."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from torch import nn

from ncekit.data.archive import Written
from ncekit.data.readouts import Readout
from ncekit.data.recordings import Floats, Skips
from ncekit.export.writing import Exported
from ncekit.files import PathLike
from ncekit.models import folder
from ncekit.models.base import Model
from ncekit.models.cpc import fitting, scoring
from ncekit.models.cpc.fitted import Fitted
from ncekit.models.cpc.plan import Modules
from ncekit.models.cpc.stream import Stream
from ncekit.settings.cpc import CPCSettings, Features
from ncekit.settings.rules import check
from ncekit.settings.units import Per, Unit


@dataclass(kw_only=True, eq=False, repr=False)
class CPC(CPCSettings, TransformerMixin, Model[Fitted]):  # type: ignore[misc]
    """Learns features of recordings by predicting their future (van den Oord et al., 2018).

    The arguments are the flags of `ncekit fit cpc`, and three modules of your own, which are
    copied and never changed. Data is paths of files or folders, a data frame with a `path` column,
    or a list of arrays, each (samples,) or (samples, channels) at `rate`. Series may also be data
    frames, or one array of (cases, time, channels).

    Args:
        encoder: From frames (batch, time, channels) to latents (batch, time, width).
        context: From latents to contexts (batch, time, width), or to a tuple that begins with them.
        predictor: From a context to a latent. Each frame ahead gets its own copy.
    """

    encoder: nn.Module | None = None
    context: nn.Module | None = None
    predictor: nn.Module | None = None

    KIND, SETTINGS = "cpc", CPCSettings

    def transform(
        self,
        X: Any,
        *,
        per: Per = "item",
        features: Features = "c",
        window: float | None = None,
        hop: float | None = None,
    ) -> Floats:
        """Embeddings, (rows, width). An unreadable file is an error, so that rows match inputs."""
        unit, skips = Unit(per, window, hop), Skips(strict=True)
        parts = self._checked().rows(self._fitted.index(X, skips), skips, unit, features)
        return np.concatenate([rows.values for rows in parts])

    def embed(
        self,
        X: Any,
        output: PathLike,
        *,
        per: Per = "item",
        features: Features = "c",
        window: float | None = None,
        hop: float | None = None,
        resume: bool = False,
    ) -> Written:
        """Stream embeddings, with their paths and times, to a .npz, .parquet or .csv file."""
        unit = Unit(per, window, hop)
        return self._checked().embed(X, Path(output), unit, features, self.strict, resume)

    def export(self, path: PathLike, *, features: Features = "c") -> Exported:
        """Write an ONNX file from samples to each frame's embedding, and check it."""
        check("features", features, Features)
        return self._checked().export(Path(path), features, [], np.asarray, "embedding")

    def stream(self, rate: float | None = None, *, features: Features = "c") -> Stream:
        """For live input at `rate`, or else at the model's: embeddings, frame by frame."""
        fitted = self._checked()
        return Stream(fitted, rate, features, Readout(fitted.width(features)), np.asarray)

    def surprise(self, X: Any) -> Floats:
        """For each frame, −log of the share of held-out frames that are as odd."""
        fitted, skips = self._checked(), Skips(strict=True)
        blocks = scoring.surprise(fitted, fitted.index(X, skips), skips)
        return np.concatenate([block.values for block in blocks])

    def write_surprise(self, X: Any, output: PathLike) -> scoring.Scored:
        """Stream it to a file, and list and draw the stretches that stand out."""
        return scoring.write(self._checked(), X, Path(output), self.strict)

    @property
    def module_(self) -> nn.Module:
        """The network: frames (batch, time, channels) to (contexts, latents)."""
        return self._checked().objective.network

    @property
    def rate_(self) -> float:
        return self._checked().plan.domain.rate

    @property
    def skipped_(self) -> list[str]:
        return self._checked().metrics.skipped

    def _train(self, X: Any, checkpoint: Path | None, resume: bool) -> Fitted:
        return fitting.fit(self, self._copies(), X, checkpoint, resume)

    def _open(self, stored: folder.Stored) -> Fitted:
        return Fitted.restore(stored, self._copies(), self.device)

    def _copies(self) -> Modules:
        return copy.deepcopy(Modules(self.encoder, self.context, self.predictor))

    @classmethod
    def _restore(cls, stored: folder.Stored, device: str, **own: Any) -> Self:
        model = cls(**cls._settings(stored, device), **own)
        model._fitted = Fitted.restore(stored, Modules(**own), device)
        return model
