"""A method for images, as a scikit-learn transformer."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from ncekit.data.images import sources
from ncekit.encoders.export.writing import Exported
from ncekit.encoders.transformer import Transformer
from ncekit.methods.images.encoder import TrainedImageEncoder
from ncekit.methods.images.objective import ImageObjective
from ncekit.methods.images.recipe import ImageRecipe
from ncekit.methods.settings import ViewSettings
from ncekit.outputs.files import PathLike
from ncekit.outputs.output import Output
from ncekit.training.model import Model


@dataclass(kw_only=True, eq=False, repr=False)
class ImageModel(ViewSettings, Transformer, Model[TrainedImageEncoder]):
    """The base of the methods for images. A subclass names its loss in `_OBJECTIVE`.

    The arguments are the flags of `ncekit fit`, and an encoder of your own, which is copied.
    Data is paths of files or folders, a data frame with a `path` column, a list of arrays or of
    Pillow's images, or one array of (images, height, width), with or without channels.

    Args:
        encoder: From standardised images (n, 3, size, size) to (n, width) or (n, width, h, w).
    """

    _OBJECTIVE: ClassVar[type[ImageObjective]]

    encoder: nn.Module | None = None

    def export(self, path: PathLike, *, overwrite: bool = False) -> Exported:
        """Write an ONNX file from images to their embeddings, and check it against PyTorch.

        Args:
            path: The .onnx file.
            overwrite: Replace a file that was edited, or that ncekit didn't write.

        Returns:
            The file's size in `bytes`, its largest `difference` from PyTorch, and its time `cost`.
        """
        return self._checked().export(Output.claim(path, overwrite), "embedding")

    def _suffixes(self, X: Any) -> Callable[[Path], Collection[str]]:
        return lambda _: sources.SUFFIXES

    def _recipe(self, X: Any) -> ImageRecipe:
        return ImageRecipe(self, X, self._modules(), objective_type=self._OBJECTIVE)
