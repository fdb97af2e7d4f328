"""SimCLR, MoCo and Deep InfoMax, as scikit-learn transformers."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sklearn.base import TransformerMixin
from torch import nn

from ncekit.data.archive import Written
from ncekit.data.recordings import Floats
from ncekit.export.writing import Exported
from ncekit.files import PathLike
from ncekit.models import folder
from ncekit.models.base import Model
from ncekit.models.images import fitting
from ncekit.models.images.fitted import FittedImages
from ncekit.settings.images import MoCoSettings, ViewSettings
from ncekit.settings.units import Unit


@dataclass(kw_only=True, eq=False, repr=False)
class ImageModel(ViewSettings, TransformerMixin, Model[FittedImages]):  # type: ignore[misc]
    """The arguments are the flags of `ncekit fit`, and an encoder of your own, which is copied.

    Data is paths of files or folders, a data frame with a `path` column, a list of arrays or of
    Pillow's images, or one array of (images, height, width), with or without channels.

    Args:
        encoder: From standardised images (n, 3, size, size) to (n, width) or (n, width, h, w).
    """

    encoder: nn.Module | None = None

    def transform(self, X: Any) -> Floats:
        """(images, width). An unreadable file is an error, so that rows match inputs."""
        return self._checked().rows(X)

    def embed(self, X: Any, output: PathLike, *, resume: bool = False) -> Written:
        """Stream those, with their paths, to a .npz, .parquet or .csv file."""
        return self._checked().embed(X, Path(output), Unit(), "c", self.strict, resume)

    def export(self, path: PathLike) -> Exported:
        """Write an ONNX file from images to their embeddings, and check it."""
        return self._checked().export(Path(path), [], "embedding")

    @property
    def module_(self) -> nn.Module:
        """From images (n, 3, size, size), where white is 1, to their embeddings."""
        return self._checked().network

    @property
    def skipped_(self) -> list[str]:
        return self._checked().metrics.skipped

    def _train(self, X: Any, checkpoint: Path | None, resume: bool) -> FittedImages:
        return fitting.fit(self.KIND, self, copy.deepcopy(self.encoder), X, checkpoint, resume)

    def _open(self, stored: folder.Stored) -> FittedImages:
        return FittedImages.restore(stored, self.device, copy.deepcopy(self.encoder))

    @classmethod
    def _restore(cls, stored: folder.Stored, device: str, **own: Any) -> Self:
        model = cls(**cls._settings(stored, device), **own)
        model._fitted = FittedImages.restore(stored, device, **own)
        return model


@dataclass(kw_only=True, eq=False, repr=False)
class SimCLR(ImageModel):
    """Each of two views of an image picks the other from the batch (Chen et al., 2020)."""

    KIND, SETTINGS = "simclr", ViewSettings


@dataclass(kw_only=True, eq=False, repr=False)
class MoCo(MoCoSettings, ImageModel):
    """A view picks the other's key from a queue, which a slow encoder fills (He et al., 2020)."""

    KIND, SETTINGS = "moco", MoCoSettings


@dataclass(kw_only=True, eq=False, repr=False)
class DeepInfoMax(ImageModel):
    """Each place in an image picks that image's global vector (Hjelm et al., 2019)."""

    KIND, SETTINGS = "deep-infomax", ViewSettings
