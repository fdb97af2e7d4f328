"""What every model does alike: fit with checkpoints, save, and come back from its folder."""

import copy
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from ncekit import catalogue, team
from ncekit.errors import InputError, warn
from ncekit.evaluation.checks import Verdict
from ncekit.files import PathLike
from ncekit.models import folder, trained
from ncekit.settings.rules import check_fields
from ncekit.settings.tables import TableOptions

F = TypeVar("F", bound=trained.Trained)


class Model(BaseEstimator, Generic[F]):  # type: ignore[misc]
    """A model is also a dataclass of the settings that the catalogue names, and gives `_train`."""

    _fitted: F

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
        check_fields(self, self._settings())
        if output is None:
            self._fitted = self._train(X, None, False)
        elif resume and (stored := self._finished(Path(output))):
            self._fitted = trained.restore(stored, getattr(self, "device", "cpu"), **self._own())
            warn(f"{output}: its run is finished, and is left as it is.")
            return self
        else:
            path, writes = Path(output), team.current().writes
            with folder.claimed(path, overwrite or resume) if writes else nullcontext():
                self._fitted = self._train(X, path / folder.CHECKPOINT, resume)
                if writes:
                    self._write(path, self._fitted.metrics.run.ending != "interrupted")
        if self._fitted.metrics.run.ending == "interrupted":
            warn("Training was interrupted. The model has the best weights so far.")
        return self

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model folder, which `ncekit.load` reads."""
        self._checked()
        with folder.claimed(Path(path), overwrite):
            self._write(Path(path), finished=True)

    @property
    def verdict_(self) -> Verdict:
        return self._checked().metrics.verdict

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        """An item is a path, a text or a whole array, and never a row of numbers."""
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string = False, True
        return tags

    def _train(self, X: Any, checkpoint: Path | None, resume: bool) -> F:
        raise NotImplementedError

    def _checked(self) -> F:
        check_is_fitted(self)
        return self._fitted.reading(TableOptions.of(self))

    def _own(self) -> dict[str, nn.Module]:
        """Copies of the user's modules."""
        given = {name: getattr(self, name, None) for name in ("encoder", "context", "predictor")}
        modules = {name: module for name, module in given.items() if module is not None}
        return copy.deepcopy(modules)

    def _finished(self, path: Path) -> folder.Stored | None:
        own = team.current()
        stored = own.from_writer(
            folder.read(path) if own.writes and folder.is_finished(path) else None
        )
        if stored and stored.kind != self._method():
            raise InputError(
                f"{path}: holds a finished model of another kind ({stored.kind}). "
                "Choose a new folder, or give --overwrite in place of --resume."
            )
        return stored

    def _write(self, path: Path, finished: bool) -> None:
        settings = {field.name: getattr(self, field.name) for field in fields(self._settings())}
        self._fitted.store(path, {"model": self._method(), "settings": settings}, {})
        if finished:
            (path / folder.CHECKPOINT).unlink(missing_ok=True)

    @classmethod
    def _method(cls) -> str:
        """Its name in the catalogue. A user's subclass goes by its parent's."""
        names = {method.name: name for name, method in catalogue.METHODS.items()}
        return next(names[x.__name__] for x in cls.__mro__ if x.__name__ in names)

    @classmethod
    def _settings(cls) -> Any:
        return catalogue.find("settings", catalogue.METHODS[cls._method()].settings)

    @classmethod
    def _restore(cls, stored: folder.Stored, device: str, **own: nn.Module) -> Self:
        fitted = trained.restore(stored, device, **own)
        settings = vars(stored.section("settings", cls._settings()))
        model = cls(**settings | ({"device": device} if "device" in settings else {}), **own)
        model._fitted = fitted
        return model
