"""Contrastive predictive coding, as a scikit-learn transformer."""

import copy
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from ncekit.data.outputs import Written
from ncekit.data.recordings import Floats, Skips
from ncekit.errors import warn
from ncekit.evaluation.verdict import Verdict
from ncekit.files import PathLike
from ncekit.models import fitting, folder
from ncekit.models.fitted import Fitted
from ncekit.models.plan import Modules
from ncekit.models.sound import Sound
from ncekit.settings.cpc import CPCSettings, Features
from ncekit.settings.rules import check_fields
from ncekit.settings.units import Per, Unit


@dataclass(kw_only=True, eq=False, repr=False)
class CPC(CPCSettings, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns features of recordings by predicting their future (van den Oord et al., 2018).

    The arguments are the flags of `ncekit fit cpc`, and three modules of your own, which are
    copied and never changed. Data is paths of files or folders, a data frame with a `path` column,
    or a list of arrays, each (samples,) or (samples, channels) at `rate`.

    Args:
        encoder: From frames (batch, time, channels) to latents (batch, time, width).
        context: From latents to contexts (batch, time, width), or to a tuple that begins with them.
        predictor: From a context to a latent. Each frame ahead gets its own copy.
    """

    encoder: nn.Module | None = None
    context: nn.Module | None = None
    predictor: nn.Module | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        output: PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> Self:
        """Train on `X`. With `output`, keep checkpoints in that folder, and then the model.

        `resume` continues an interrupted run there, and loads a finished one as it is.
        """
        check_fields(self, CPCSettings)
        own = copy.deepcopy(Modules(self.encoder, self.context, self.predictor))
        path = None if output is None else Path(output)
        checkpoint = None if path is None else path / folder.CHECKPOINT
        if path is not None and checkpoint is not None:
            if resume and (path / folder.CONFIG).exists() and not checkpoint.exists():
                self._fitted = Fitted.restore(folder.read(path), own, self.device)
                warn(f"{path}: its run is finished, and is left as it is.")
                return self
            folder.check_destination(path, overwrite or resume)

        skips = Skips(self.strict)
        recordings = Sound.index(X, self.rate, skips)
        self._fitted = fitting.fit(self, own, recordings, skips, checkpoint, resume)
        ending = self._fitted.metrics.run.ending
        if path is not None and checkpoint is not None:
            self._write(path)
            if ending != "interrupted":
                checkpoint.unlink(missing_ok=True)
        if ending == "interrupted":
            warn("Training was interrupted. The model has the best weights so far.")
        return self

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
    ) -> Written:
        """Stream embeddings, with their paths and times, to a .npz, .parquet or .csv file."""
        return self._checked().embed(X, Path(output), Unit(per, window, hop), features, self.strict)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model folder, which `ncekit.load` reads."""
        self._checked()
        folder.check_destination(Path(path), overwrite)
        self._write(Path(path))
        (Path(path) / folder.CHECKPOINT).unlink(missing_ok=True)

    @property
    def module_(self) -> nn.Module:
        """The network: frames (batch, time, channels) to (contexts, latents)."""
        return self._checked().objective.network

    @property
    def verdict_(self) -> Verdict:
        return self._checked().metrics.verdict

    @property
    def rate_(self) -> int:
        return self._checked().plan.rate

    @property
    def skipped_(self) -> list[str]:
        return self._checked().metrics.data.skipped

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _checked(self) -> Fitted:
        check_is_fitted(self)
        return self._fitted

    def _write(self, path: Path) -> None:
        fitted = self._fitted
        values = {field.name: getattr(self, field.name) for field in fields(CPCSettings)}
        settings = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
        config = {"model": "cpc", "settings": settings, "network": fitted.layout()}
        folder.write(path, config, fitted.weights(), fitted.metrics)

    @classmethod
    def _restore(cls, stored: folder.Stored, own: Modules, device: str) -> Self:
        settings = replace(stored.section("settings", CPCSettings), device=device)
        model = cls(**vars(settings), **vars(own))
        model._fitted = Fitted.restore(stored, own, device)
        return model
