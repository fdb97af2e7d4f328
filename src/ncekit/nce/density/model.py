"""A neural energy model for a table, as a scikit-learn density estimator."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils import InputTags, Tags
from torch import nn

from ncekit.data.options import TableOptions
from ncekit.data.recordings import OTHER_LOGS, Numbers, Skips, find_files, shown
from ncekit.data.tables import SUFFIXES
from ncekit.data.tables.pieces import read_pieces
from ncekit.encoders.passes.destinations import TableOutput
from ncekit.encoders.passes.passes import Parts, ResumablePass, Written
from ncekit.encoders.passes.spool import ItemInfo
from ncekit.nce.density.network import TrainedDensity
from ncekit.nce.density.recipe import DensityRecipe
from ncekit.nce.density.settings import DensitySettings
from ncekit.outputs.tables import InMemoryTable, claim_table, write_table
from ncekit.settings import Between, check
from ncekit.training.model import Model


@dataclass(kw_only=True, eq=False, repr=False)
class Density(DensitySettings, DensityMixin, Model[TrainedDensity]):  # type: ignore[misc]
    """A normalised density of a table's rows: fitted noise, times a ratio learned by NCE.

    The arguments are the flags of `ncekit fit density`. `columns` and `ignore` may also be lists,
    and `support` may be `(low, high)` or a dict of those by column. Data is a table's path, a data
    frame, or an array (rows, columns).

    Example:
        >>> density = Density(support={"age": (0, 120)}).fit("people.csv")  # doctest: +SKIP
        >>> outliers = density.percentile("new.csv") < 1  # doctest: +SKIP
        >>> rows = density.sample(100)  # doctest: +SKIP
    """

    def score_samples(self, X: Any) -> Numbers:
        """Compute each row's log-density, in the data's own units.

        Args:
            X: A table's path, a data frame or an array, with the columns that were fitted.

        Returns:
            An array (rows,), with NaN for a row that misses a value.
        """
        return np.concatenate([scores for scores, _ in self._scores(X)])

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean log-density of the rows that miss no value.

        Args:
            X: A table's path, a data frame or an array, with the columns that were fitted.
            y: Ignored. It is there for scikit-learn.

        Returns:
            The mean, in nats a row. Higher is better.
        """
        return float(np.nanmean(self.score_samples(X)))

    def percentile(self, X: Any) -> Numbers:
        """Rank each row's density among those of the rows that were held out of training.

        Args:
            X: A table's path, a data frame or an array, with the columns that were fitted.

        Returns:
            An array (rows,) of how many in 100 held-out rows score lower. Outliers are near 0, and
            a row that misses a value is NaN.
        """
        return np.concatenate([percentiles for _, percentiles in self._scores(X)])

    def sample(self, n: int = 1, *, seed: int | None = None, return_ess: bool = False) -> Any:
        """Draw new rows from the density.

        Args:
            n: How many rows.
            seed: Decides the draw. Default: the model's seed.
            return_ess: Also return the effective sample size, which is at most `n`.

        Returns:
            An array (n, columns) in the order of `columns_`, or a pair of that and the size.
        """
        check("n", n, Annotated[int, Between(1)])
        check("seed", seed, Annotated[int | None, Between(0)])
        rows, effective = self._checked().sample(int(n), int(self.seed if seed is None else seed))
        return (rows, effective) if return_ess else rows

    @property
    def columns_(self) -> list[str]:
        """The names of the columns that are scored and sampled, in order."""
        return list(self._checked().plan.quirks.names)

    @property
    def log_z_(self) -> tuple[float, float]:
        """The estimate of log Z that is subtracted from every score, and its standard error."""
        log_z = self._checked().metrics.log_z
        return log_z.value, (log_z.high - log_z.value) / 1.96

    @property
    def module_(self) -> nn.Module:
        """A module from rows (n, columns) to log-densities. It takes only the free columns.

        Those are the columns that are neither constant nor a function of others.
        """
        return self._checked().energy

    @property
    def n_features_in_(self) -> int:
        """How many columns the table had, with those that were left out."""
        return len(self._checked().plan.header)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = InputTags(allow_nan=True, string=True)
        return tags

    def _write_scores(self, paths: list[Path], output: Path, overwrite: bool) -> Written:
        found, skips = find_files(paths, {*SUFFIXES, OTHER_LOGS}), Skips(self.strict)

        def parts(files: list[Path]) -> Parts:
            for number, file in enumerate(files):
                with skips.tolerating(shown(file), alone=len(files) == 1):
                    done = 0
                    for scores, ranks in self._scores(file):
                        rows = np.arange(done, done := done + len(scores))
                        yield number, {"row": rows, "log_density": scores, "percentile": ranks}

        def work(files: list[Path]) -> tuple[list[ItemInfo], Parts]:
            return [ItemInfo(shown(file)) for file in files], parts(files)

        return ResumablePass(paths, found, None).write(work, TableOutput(output, overwrite), skips)

    def _write_samples(self, n: int, seed: int, path: Path, overwrite: bool) -> float:
        output = claim_table(path, overwrite)
        rows, effective = self.sample(n, seed=seed, return_ess=True)
        write_table(output, InMemoryTable(dict(zip(self.columns_, rows.T, strict=True))))
        return float(effective)

    def _scores(self, X: Any) -> Iterator[tuple[Numbers, Numbers]]:
        fitted = self._checked()
        return fitted.scores(read_pieces(X, TableOptions.of(self), fitted.plan.known))

    def _recipe(self, X: Any) -> DensityRecipe:
        return DensityRecipe(self, X)
