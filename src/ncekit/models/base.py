"""What every model does alike: fit with checkpoints, save, and come back from its folder."""

from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ncekit import team
from ncekit.errors import warn
from ncekit.evaluation.checks import Verdict
from ncekit.evaluation.metrics import Metrics
from ncekit.files import PathLike
from ncekit.models import folder
from ncekit.settings.rules import check_fields
from ncekit.training.task import Tensors


class Storable(Protocol):
    @property
    def metrics(self) -> Metrics: ...

    def layout(self) -> Any:
        """All but the weights that it takes to build it again, as JSON can hold it."""

    def weights(self) -> Tensors: ...


F = TypeVar("F", bound=Storable)


class Model(BaseEstimator, Generic[F]):  # type: ignore[misc]
    """A model is also a dataclass of its `SETTINGS`, and gives `_train` and `_open`."""

    KIND: ClassVar[str]
    SETTINGS: ClassVar[type[Any]]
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
        check_fields(self, self.SETTINGS)
        if output is None:
            self._fitted = self._train(X, None, False)
        else:
            path, checkpoint = Path(output), Path(output) / folder.CHECKPOINT
            finished = resume and (path / folder.CONFIG).exists() and not checkpoint.exists()
            writes = team.current().writes
            stored = folder.read(path).of_kind(*self._kinds()) if finished and writes else None
            if stored := team.current().from_writer(stored):
                self._fitted = self._open(stored)
                warn(f"{path}: its run is finished, and is left as it is.")
                return self
            if writes:
                folder.check_destination(path, overwrite or resume)
            self._fitted = self._train(X, checkpoint, resume)
            if writes:
                self._write(path)
                if self._fitted.metrics.run.ending != "interrupted":
                    checkpoint.unlink(missing_ok=True)
        if self._fitted.metrics.run.ending == "interrupted":
            warn("Training was interrupted. The model has the best weights so far.")
        return self

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model folder, which `ncekit.load` reads."""
        self._checked()
        folder.check_destination(Path(path), overwrite)
        self._write(Path(path))
        (Path(path) / folder.CHECKPOINT).unlink(missing_ok=True)

    @property
    def verdict_(self) -> Verdict:
        return self._checked().metrics.verdict

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _train(self, X: Any, checkpoint: Path | None, resume: bool) -> F:
        raise NotImplementedError

    def _open(self, stored: folder.Stored) -> F:
        raise NotImplementedError

    def _kinds(self) -> list[str]:
        """Of the folders that it can open. It writes the first."""
        return [self.KIND]

    def _words(self) -> list[str] | None:
        return None

    def _checked(self) -> F:
        check_is_fitted(self)
        return self._fitted

    def _write(self, path: Path) -> None:
        settings = {field.name: getattr(self, field.name) for field in fields(self.SETTINGS)}
        config = {"model": self._kinds()[0], "settings": settings, "network": self._fitted.layout()}
        folder.write(path, config, self._fitted.weights(), self._fitted.metrics, self._words())

    @classmethod
    def _restore(cls, stored: folder.Stored, device: str) -> Self:
        model = cls(**cls._settings(stored, device))
        model._fitted = model._open(stored)
        return model

    @classmethod
    def _settings(cls, stored: folder.Stored, device: str) -> dict[str, Any]:
        settings: dict[str, Any] = vars(stored.section("settings", cls.SETTINGS))
        return settings | {"device": device} if "device" in settings else settings
