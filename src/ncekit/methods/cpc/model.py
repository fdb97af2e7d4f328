"""Contrastive predictive coding, as a scikit-learn transformer."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ncekit.data.recordings import Floats, Skips
from ncekit.encoders.base import Encoder
from ncekit.encoders.sequences import of_sequences
from ncekit.errors import InputError
from ncekit.files import PathLike
from ncekit.methods.cpc import scoring
from ncekit.methods.cpc.encoder import CPCEncoder
from ncekit.methods.cpc.recipe import SequenceRecipe
from ncekit.methods.images.grid import GridRecipe
from ncekit.methods.model import Model
from ncekit.methods.recipe import Recipe
from ncekit.methods.sentences.recipe import SentenceRecipe
from ncekit.methods.student.images import ImageStudentRecipe
from ncekit.methods.student.sound import SoundStudentRecipe
from ncekit.methods.transformer import AnyTransformer
from ncekit.modalities.kinds import check_settings, kind_of
from ncekit.settings.cpc import CPCSettings, TeacherSettings
from ncekit.settings.rules import names_of

RECIPES: dict[str, type[Recipe[Any, Encoder]]] = {
    "sequences": SequenceRecipe,
    "images": GridRecipe,
    "text": SentenceRecipe,
}
STUDENTS: dict[str, type[Recipe[Any, Encoder]]] = {
    "sequences": SoundStudentRecipe,
    "images": ImageStudentRecipe,
}


@dataclass(kw_only=True, eq=False, repr=False)
class CPC(CPCSettings, AnyTransformer, Model[Encoder]):
    """Learns features of recordings by predicting their future (van den Oord et al., 2018).

    The arguments are the flags of `ncekit fit cpc`, and three modules of your own, which are
    copied and never changed. Data is paths of files or folders, a data frame with a `path` column,
    or a list of arrays, each (samples,) or (samples, channels) at `rate`. Series may also be data
    frames, or one array of (cases, time, channels). Text may be strings, or a `text` column.
    Images may be arrays, or Pillow's.

    With `teacher`, a SOURCE or a fitted model of sound or images, the network learns that one's
    features instead, and keeps none of its weights.

    Args:
        encoder: From frames (batch, time, channels) to latents (batch, time, width). For
            images, from patches (n, 3, size / 4, size / 4) to (n, width) or (n, width, h, w).
        context: From latents to contexts (batch, time, width), or to a tuple that begins with them.
        predictor: From a context to a latent. Each frame ahead gets its own copy.

    Example:
        >>> model = CPC(minutes=5).fit("recordings/", output="model")  # doctest: +SKIP
        >>> embeddings = model.transform("new_recordings/")  # doctest: +SKIP
    """

    encoder: nn.Module | None = None
    context: nn.Module | None = None
    predictor: nn.Module | None = None

    def surprise(self, X: Any) -> Floats:
        """Score how unexpected each frame of sound or series is.

        Args:
            X: Data in any form that `fit` takes. An unreadable file is an error.

        Returns:
            For each frame of each recording in turn, −log of the share of held-out frames that
            were at least as unexpected.
        """
        fitted, skips = self._in_time(), Skips(strict=True)
        blocks = scoring.surprise(fitted, fitted.index(X, skips), skips)
        return np.concatenate([block.values for block in blocks])

    def write_surprise(self, X: Any, output: PathLike) -> scoring.SurpriseScores:
        """Write each frame's surprise to a file, and a page of the stretches that stand out.

        Args:
            X: Data in any form that `fit` takes.
            output: A .npz, .parquet or .csv file. The page gets its name with .html added.

        Returns:
            The number of `rows`, the `stretches` from the most surprising down, and the `page`.
        """
        return scoring.write(self._in_time(), X, Path(output), self.strict)

    def _in_time(self) -> CPCEncoder:
        """Return the trained encoder. Refuse if it isn't of sound or series."""
        encoder = of_sequences(self._checked(), "Surprise")
        assert isinstance(encoder, CPCEncoder)
        return encoder

    def _suffixes(self, X: Any) -> Callable[[Path], Collection[str]]:
        return kind_of(X, self).suffixes_in

    def _recipe(self, X: Any) -> Recipe[Any, Encoder]:
        check_settings(kind := kind_of(X, self), self)
        given = sorted(x for x in names_of(TeacherSettings) if getattr(self, x) is not None)
        if given and "teacher" not in given:
            raise InputError(f"{given[0]} is a setting of a teacher. Add --teacher, or drop it.")
        return (STUDENTS if given else RECIPES)[kind.CPC_RECIPE](
            self, X, self._modules(), modality=kind
        )
