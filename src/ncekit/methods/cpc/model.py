"""Contrastive predictive coding, as a scikit-learn transformer."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ncekit.catalogue import NETWORKS
from ncekit.data.readouts import Readout
from ncekit.data.recordings import Floats, Skips
from ncekit.encoders.base import ItemModel
from ncekit.encoders.stream import Stream
from ncekit.errors import InputError
from ncekit.export.writing import Exported
from ncekit.features.passes import Written
from ncekit.files import PathLike
from ncekit.methods.cpc import kinds, scoring
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.methods.images.encoder import TrainedImageEncoder
from ncekit.methods.model import Model
from ncekit.methods.recipe import Recipe
from ncekit.methods.sentences.encoder import SentenceVectors
from ncekit.methods.transformer import Transformer
from ncekit.settings.cpc import CPCSettings, Features
from ncekit.settings.rules import check
from ncekit.settings.units import Per, Unit


@dataclass(kw_only=True, eq=False, repr=False)
class CPC(CPCSettings, Transformer, Model[CPCEncoder | ItemModel]):
    """Learns features of recordings by predicting their future (van den Oord et al., 2018).

    The arguments are the flags of `ncekit fit cpc`, and three modules of your own, which are
    copied and never changed. Data is paths of files or folders, a data frame with a `path` column,
    or a list of arrays, each (samples,) or (samples, channels) at `rate`. Series may also be data
    frames, or one array of (cases, time, channels). Text may be strings, or a `text` column.
    Images may be arrays, or Pillow's.

    Args:
        encoder: From frames (batch, time, channels) to latents (batch, time, width). For
            images, from patches (n, 3, size / 4, size / 4) to (n, width) or (n, width, h, w).
        context: From latents to contexts (batch, time, width), or to a tuple that begins with them.
        predictor: From a context to a latent. Each frame ahead gets its own copy.
    """

    encoder: nn.Module | None = None
    context: nn.Module | None = None
    predictor: nn.Module | None = None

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
        return self._as_output(self._checked().transform(X, Unit(per, window, hop), features), X)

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
        """Write and check an ONNX file, from samples or images to their embeddings."""
        check("features", features, Features)
        if isinstance(fitted := self._checked(), ItemModel):
            fitted.check(None, features)
            return fitted.export(Path(path), [], "embedding")
        return fitted.export(Path(path), features, [], np.asarray, "embedding")

    def stream(self, rate: float | None = None, *, features: Features = "c") -> Stream:
        """For live input at `rate`, or else at the model's: embeddings, frame by frame."""
        fitted = self._in_time()
        return Stream(fitted, rate, features, Readout(fitted.width(features)), np.asarray)

    def surprise(self, X: Any) -> Floats:
        """For each frame, −log of the share of held-out frames that are as odd."""
        fitted, skips = self._in_time(), Skips(strict=True)
        blocks = scoring.surprise(fitted, fitted.index(X, skips), skips)
        return np.concatenate([block.values for block in blocks])

    def write_surprise(self, X: Any, output: PathLike) -> scoring.Scored:
        """Stream it to a file, and list and draw the stretches that stand out."""
        return scoring.write(self._in_time(), X, Path(output), self.strict)

    @property
    def module_(self) -> nn.Module:
        """Frames (batch, time, channels) to (contexts, latents). Or text's or images' encoder."""
        if isinstance(fitted := self._checked(), SentenceVectors):
            return fitted.encoder
        return (
            fitted.network
            if isinstance(fitted, TrainedImageEncoder)
            else self._in_time().objective.network
        )

    @property
    def rate_(self) -> float:
        return self._in_time().plan.domain.rate

    @property
    def skipped_(self) -> list[str]:
        return self._checked().metrics.skipped

    def _in_time(self) -> CPCEncoder:
        if not isinstance(fitted := self._checked(), CPCEncoder):
            noun = NETWORKS[fitted.INSIDE].noun
            raise InputError(f"That is for sound and series, and this is {noun}.")
        return fitted

    def _suffixes(self, X: Any) -> Callable[[Path], Collection[str]]:
        return partial(kinds.suffixes_read, kinds.kind_of(self, X))

    def _item_width(self) -> int:
        fitted = self._checked()
        # A recording is pooled into its frames' means and deviations.
        return fitted.width if isinstance(fitted, ItemModel) else 2 * fitted.width("c")

    def _recipe(self, X: Any) -> Recipe[Any, CPCEncoder | ItemModel]:
        return kinds.chosen(self, X).recipe(self, X, self._own())
