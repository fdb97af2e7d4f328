"""Named features and data frames as output, for the models that have `transform`."""

from importlib import import_module
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import TransformerMixin

from ncekit.data.recordings import Floats
from ncekit.settings.rules import check

Container = Literal["default", "pandas", "polars"]


class Transformer(TransformerMixin):  # type: ignore[misc]
    """A subclass gives `_item_width`, and passes what `transform` returns through `_as_output`.

    scikit-learn's own wrapping of `transform` is turned off. It needs one row for each row of the
    input and one fixed width, but a data frame may be one series, and a row may be a frame.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options | {"auto_wrap_output_keys": None})

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The names of an item's features: the class's name in lower case, and a number from 0."""
        return np.array(self._feature_names(self._item_width()), object)

    def set_output(self, *, transform: Container | None = None) -> Self:
        """Make `transform` return a "pandas" or "polars" data frame, or by "default" an array."""
        if transform is not None:
            check("transform", transform, Container)
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this name.
        return self

    def _item_width(self) -> int:
        raise NotImplementedError

    def _feature_names(self, width: int) -> list[str]:
        return [f"{type(self).__name__.lower()}{number}" for number in range(width)]

    def _as_output(self, rows: Floats, X: Any) -> Floats:
        """`rows` in the chosen container. They keep `X`'s index if there is one for each."""
        chosen = getattr(self, "_sklearn_output_config", {})
        container = chosen.get("transform", get_config()["transform_output"])
        if container == "default":
            return rows
        library, names = import_module(container), self._feature_names(rows.shape[1])
        if container == "polars":
            return cast(Floats, library.DataFrame(rows, schema=names, orient="row"))
        aligned = isinstance(X, library.DataFrame | library.Series) and len(X) == len(rows)
        return cast(Floats, library.DataFrame(rows, X.index if aligned else None, names))
