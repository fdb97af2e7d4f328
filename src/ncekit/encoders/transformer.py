"""Encoders as scikit-learn transformers, with `transform`, `embed`, `export` and `stream`."""

from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from torch import nn

from ncekit import catalogue
from ncekit.data.frames import row_width
from ncekit.data.options import ReadOptions, options_of
from ncekit.data.recordings import Floats, Skips
from ncekit.data.sequence_modality import in_time
from ncekit.data.units import Per, Unit
from ncekit.encoders import passes
from ncekit.encoders.base import Encoder
from ncekit.encoders.destinations import TableOutput
from ncekit.encoders.export import Exported
from ncekit.encoders.opening import UnfittedEncoder, classic_encoder, open_encoder, restore_encoder
from ncekit.encoders.passes import Written
from ncekit.encoders.sequences import Engine
from ncekit.encoders.settings import ClassicSettings, SourceOptions
from ncekit.encoders.stream import Stream
from ncekit.errors import InputError
from ncekit.outputs import folder
from ncekit.outputs.files import PathLike
from ncekit.outputs.output import Output
from ncekit.settings import Features, check, check_fields

Container = Literal["default", "pandas", "polars"]


class Transformer(TransformerMixin):  # type: ignore[misc]
    """A scikit-learn transformer around an `Encoder`, which a subclass's `_encoder` gives.

    scikit-learn's own wrapping of `transform` is turned off. It needs one row for each row of the
    input and one fixed width, but a data frame may be one series, and a row may be a frame.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options | {"auto_wrap_output_keys": None})

    def transform(self, X: Any) -> Floats:
        """Compute an embedding for each image or line.

        Args:
            X: Data in any form that `fit` takes. An unreadable file is an error, so that rows
                match inputs.

        Returns:
            An array (items, width), or the data frame that `set_output` asked for.
        """
        return self._as_output(passes.transform(self._encoder(X), X, Unit()), X)

    def embed(
        self, X: Any, output: PathLike, *, resume: bool = False, overwrite: bool = False
    ) -> Written:
        """Write each item's embedding, with its path, to a file, in bounded memory.

        Args:
            X: Data in any form that `fit` takes.
            output: A .npz, .parquet or .csv file.
            resume: Continue an interrupted call that had the same files and output.
            overwrite: Replace a file that was edited, or that ncekit didn't write.

        Returns:
            The numbers of `rows` and `recordings` written, and the files that were `skipped`.
        """
        return passes.write_embeddings(
            self._encoder(X), X, TableOutput(Path(output), overwrite), Unit(), self.strict, resume
        )

    @property
    def module_(self) -> nn.Module:
        """The encoder's network.

        For images it takes (n, 3, size, size), where white is 1. For sound and series it maps
        frames (batch, time, channels) to (contexts, latents).
        """
        return self._encoder().module

    @property
    def skipped_(self) -> list[str]:
        """The files that the fit couldn't read."""
        return self._encoder().metrics.skipped

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Name the columns that `transform` gives for an item.

        Args:
            input_features: Ignored. It is there for scikit-learn.

        Returns:
            The class's name in lower case with a number from 0, such as "cpc0", for each column.
        """
        encoder = self._encoder()
        width = row_width(encoder.width, Unit(), encoder.modality)
        return np.array(self._feature_names(width), object)

    def set_output(self, *, transform: Container | None = None) -> Self:
        """Choose the container that `transform` returns.

        Args:
            transform: "pandas" or "polars" for a data frame, "default" for an array, or None to
                leave the choice as it is.

        Returns:
            The model itself.
        """
        if transform is not None:
            check("transform", transform, Container)
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this name.
        return self

    def _encoder(self, X: Any = None) -> Encoder:
        """Return the encoder, which for some models depends on the data."""
        encoder: Encoder = self._network()
        return encoder

    def _feature_names(self, width: int) -> list[str]:
        return [f"{type(self).__name__.lower()}{number}" for number in range(width)]

    def _as_output(self, rows: Floats, X: Any) -> Floats:
        """Put `rows` in the chosen container, with `X`'s index if there is a row for each entry."""
        chosen = getattr(self, "_sklearn_output_config", {})
        container = chosen.get("transform", get_config()["transform_output"])
        if container == "default":
            return rows
        library, names = import_module(container), self._feature_names(rows.shape[1])
        if container == "polars":
            return cast(Floats, library.DataFrame(rows, schema=names, orient="row"))
        aligned = isinstance(X, library.DataFrame | library.Series) and len(X) == len(rows)
        return cast(Floats, library.DataFrame(rows, X.index if aligned else None, names))


class AnyTransformer(Transformer):
    """A transformer for any kind of data, whose rows may also be windows or frames."""

    def transform(
        self,
        X: Any,
        *,
        per: Per = "item",
        features: Features = "c",
        window: float | None = None,
        hop: float | None = None,
    ) -> Floats:
        """Compute an embedding for each item, window or frame.

        Args:
            X: Data in any form that `fit` takes. An unreadable file is an error, so that rows
                match inputs.
            per: What a row covers. "window" and "frame" are for sound and series.
            features: For CPC on sound and series, "c" gives contexts and "z" gives latents.
            window: With `per="window"`, its length in seconds. Default: the model's.
            hop: The seconds from one window to the next. Default: `window`.

        Returns:
            An array (rows, width), or the data frame that `set_output` asked for.
        """
        encoder = self._encoder(X).select(features)
        return self._as_output(passes.transform(encoder, X, Unit(per, window, hop)), X)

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
        overwrite: bool = False,
    ) -> Written:
        """Write embeddings, with their paths and times, to a file, in bounded memory.

        Args:
            X: Data in any form that `fit` takes.
            output: A .npz, .parquet or .csv file.
            per: What a row covers. "window" and "frame" are for sound and series.
            features: For CPC on sound and series, "c" gives contexts and "z" gives latents.
            window: With `per="window"`, its length in seconds. Default: the model's.
            hop: The seconds from one window to the next. Default: `window`.
            resume: Continue an interrupted call that had the same files and output.
            overwrite: Replace a file that was edited, or that ncekit didn't write.

        Returns:
            The numbers of `rows` and `recordings` written, and the files that were `skipped`.
        """
        encoder, unit = self._encoder(X).select(features), Unit(per, window, hop)
        table = TableOutput(Path(output), overwrite)
        return passes.write_embeddings(encoder, X, table, unit, self.strict, resume)

    def export(
        self, path: PathLike, *, features: Features = "c", overwrite: bool = False
    ) -> Exported:
        """Write an ONNX file from samples or images to embeddings, and check it against PyTorch.

        Args:
            path: The .onnx file.
            features: For CPC on sound and series, "c" gives contexts and "z" gives latents.
            overwrite: Replace a file that was edited, or that ncekit didn't write.

        Returns:
            The file's size in `bytes`, its largest `difference` from PyTorch, and its time `cost`.
        """
        return self._encoder().select(features).export(Output.claim(path, overwrite), "embedding")

    def stream(
        self, rate: float | None = None, *, features: Features = "c", engine: Engine = "torch"
    ) -> Stream:
        """Begin to embed live sound or series, frame by frame.

        Args:
            rate: The input's samples a second. Default: the model's.
            features: For CPC, "c" gives contexts and "z" gives latents.
            engine: "onnx" is quicker on small chunks, and needs the extra of that name.

        Returns:
            A stream, whose `push` takes a chunk and returns the rows of the frames it completes.
        """
        return Stream(self._encoder().select(features), rate, engine)

    @property
    def rate_(self) -> float:
        """The samples a second that a model of sound or series takes."""
        return in_time(self._encoder().modality, "A rate").rate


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
        return self._opened.reading(options_of(self, ReadOptions))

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
