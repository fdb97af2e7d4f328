"""A method for images, as a scikit-learn transformer."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from ncekit.data.images import sources
from ncekit.data.recordings import Floats
from ncekit.export.writing import Exported
from ncekit.features.passes import Written
from ncekit.files import PathLike
from ncekit.methods.images.encoder import TrainedImageEncoder
from ncekit.methods.images.recipe import ImageRecipe
from ncekit.methods.model import Model
from ncekit.methods.transformer import Transformer
from ncekit.nn.images.objective import ImageObjective
from ncekit.settings.images import ViewSettings
from ncekit.settings.units import Unit


@dataclass(kw_only=True, eq=False, repr=False)
class ImageModel(ViewSettings, Transformer, Model[TrainedImageEncoder]):
    """The arguments are the flags of `ncekit fit`, and an encoder of your own, which is copied.

    Data is paths of files or folders, a data frame with a `path` column, a list of arrays or of
    Pillow's images, or one array of (images, height, width), with or without channels.

    Args:
        encoder: From standardised images (n, 3, size, size) to (n, width) or (n, width, h, w).
    """

    _OBJECTIVE: ClassVar[type[ImageObjective]]

    encoder: nn.Module | None = None

    def transform(self, X: Any) -> Floats:
        """(images, width). An unreadable file is an error, so that rows match inputs."""
        return self._as_output(self._checked().rows(X), X)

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

    def _suffixes(self, X: Any) -> Callable[[Path], Collection[str]]:
        return lambda _: sources.SUFFIXES

    def _item_width(self) -> int:
        return self._checked().width

    def _recipe(self, X: Any) -> ImageRecipe:
        return ImageRecipe(self, X, self._own(), objective_type=self._OBJECTIVE)
