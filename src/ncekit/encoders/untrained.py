"""Features that need no training, as a scikit-learn transformer."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sklearn.base import BaseEstimator
from torch import nn

from ncekit import catalogue
from ncekit.data.recordings import Skips
from ncekit.encoders.base import Encoder, Source
from ncekit.encoders.classic_settings import ClassicSettings
from ncekit.encoders.sources import Named, open_named, restore_source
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
        self._met: Encoder = self._named().encoder_for(X, Skips(self.strict)).for_classifier()
        self._fitted: Source = self._met
        return self

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model folder, which `ncekit.load` reads."""
        settings = folder.without_folders(folder.settings_of(self, ClassicSettings))
        config = {"model": catalogue.CLASSIC, "settings": settings}
        with folder.claim(Path(path), overwrite):
            (self._met if hasattr(self, "_met") else self._source()).store(Path(path), config, {})

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _source(self) -> Source:
        """Return what a probe takes. Unless it was fitted, that suits the labels' data."""
        return self._fitted if hasattr(self, "_fitted") else self._named()

    def _named(self, device: str = "auto") -> Named:
        check_fields(self, ClassicSettings)
        settings = folder.settings_of(self, ClassicSettings)
        if not hasattr(self, "_opened") or vars(self._opened.settings) != vars(settings):
            self._opened: Named = open_named(settings, device)
        return self._opened

    def _encoder(self, X: Any = None) -> Encoder:
        if X is not None and not hasattr(self, "_met"):
            self._met = self._named().encoder_for(X, Skips(self.strict))
        elif X is not None and not hasattr(self, "_fitted"):
            # Data that is plainly of another kind starts afresh. Doubtful data is of this kind.
            with suppress(InputError):
                if self._met.modality.name() != self._named().kind_of(X).name():
                    self._met = self._named().encoder_for(X, Skips(self.strict))
        return self._met if hasattr(self, "_met") else self._named().without_data()

    @classmethod
    def _restore(cls, stored: folder.StoredModel, device: str, **modules: nn.Module) -> Self:
        model = cls(**vars(stored.section("settings", ClassicSettings)))
        if isinstance(source := restore_source(stored, device, **modules), Encoder):
            model._fitted = model._met = source
        return model
