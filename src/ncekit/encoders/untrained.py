"""Features that need no training, as a scikit-learn transformer."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sklearn.base import BaseEstimator
from torch import nn

from ncekit import catalogue
from ncekit.data.options import ReadOptions
from ncekit.data.recordings import Skips
from ncekit.encoders.base import Encoder
from ncekit.encoders.opening import UnfittedEncoder, classic_encoder, open_encoder, restore_encoder
from ncekit.encoders.settings import ClassicSettings, SourceOptions
from ncekit.encoders.transformer import AnyTransformer
from ncekit.errors import InputError
from ncekit.outputs import folder
from ncekit.outputs.files import PathLike
from ncekit.settings import check_fields


@dataclass(kw_only=True, eq=False, repr=False)
class Classic(ClassicSettings, AnyTransformer, BaseEstimator):  # type: ignore[misc]
    """Features that need no training. `ncekit.load` gives one for "classic", "hf:…" or "onnx:…".

    The classic ones are log-mel frames for sound, summary statistics for series, pixels for images
    and TF-IDF for text. The rate, channels, size or words come from the data that `fit` is given,
    or else from the first that it embeds, so later data gets the same columns. A pretrained model
    has its own rate, which arrays of samples must have too.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Take the rate, channels, size or words from `X`. Nothing is trained."""
        self._current: Encoder = self._open().for_embedding(X, Skips(self.strict)).for_classifier()
        self._fitted: Encoder = self._current
        return self

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model folder, which `ncekit.load` reads."""
        settings = folder.without_folders(folder.settings_of(self, ClassicSettings))
        config = {"model": catalogue.CLASSIC, "settings": settings}
        with folder.claim(Path(path), overwrite):
            self._encoder().store(Path(path), config, {})

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _source(self) -> Encoder:
        """Return what a probe takes. Unless it was fitted, that suits the labels' data."""
        return self._fitted if hasattr(self, "_fitted") else self._open()

    def _open(self, device: str = "auto") -> Encoder:
        """Return the encoder that the settings name. A pretrained one is opened only once."""
        check_fields(self, ClassicSettings)
        if not self.name.startswith(catalogue.PRETRAINED):
            return classic_encoder(**vars(folder.settings_of(self, ClassicSettings)))
        options = SourceOptions(self.layer, self.source_rate, self.source_window)
        if getattr(self, "_opened_as", None) != (self.name, options):
            self._opened = open_encoder(self.name, device, options)
            self._opened_as = self.name, options
        return self._opened.reading(ReadOptions.of(self))

    def _encoder(self, X: Any = None) -> Encoder:
        if X is not None and not hasattr(self, "_current"):
            self._current = self._open().for_embedding(X, Skips(self.strict))
        elif X is not None and not hasattr(self, "_fitted"):
            # Data that is plainly of another kind starts afresh. Doubtful data is of this kind.
            with suppress(InputError):
                if self._current.modality.name() != self._open().kind_of(X).name():
                    self._current = self._open().for_embedding(X, Skips(self.strict))
        return self._current if hasattr(self, "_current") else self._open()

    @classmethod
    def _restore(cls, stored: folder.StoredModel, device: str, **modules: nn.Module) -> Self:
        model = cls(**vars(stored.section("settings", ClassicSettings)))
        if not isinstance(encoder := restore_encoder(stored, device, **modules), UnfittedEncoder):
            model._fitted = model._current = encoder
        return model
