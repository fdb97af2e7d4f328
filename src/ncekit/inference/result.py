"""The result of `estimate`."""

import math
import textwrap
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from ncekit.settings.rules import Between, check


class Text(str):
    """A string that prints without quotes, also as the last value of a notebook's cell."""

    __repr__ = str.__str__


@dataclass(frozen=True)
class EstimateResult:
    """A fitted model's parameters and their uncertainty, as `estimate` returns them.

    Attributes:
        params: The estimates as NumPy arrays, laid out as the initial parameters were.
        standard_errors: Laid out likewise. NaN for a parameter that isn't identified.
        log_z: The log of the normalising constant. None after conditional NCE.
        log_z_error: Its standard error: 0 if it was held fixed, and None if it is unknown.
        converged: Whether the optimiser reached a minimum.
        identified: Whether the data pins down every parameter.
        notes: Warnings about the fit, in sentences.
        names: The entries of `values` and `covariance`: every parameter, then log Z if learned.
        values: The estimates as one flat array.
        covariance: Their sandwich covariance, which holds even if the model is wrong.
        loss: The NCE loss at the estimate.
        module: A fitted copy, if the model was a module.
        about: The facts that head the summary.
    """

    params: Any
    standard_errors: Any
    log_z: float | None
    log_z_error: float | None
    converged: bool
    identified: bool
    notes: list[str]
    names: list[str] = field(repr=False)
    values: NDArray[np.float64] = field(repr=False)
    covariance: NDArray[np.float64] = field(repr=False)
    loss: float = field(repr=False)
    module: nn.Module | None = field(repr=False)
    about: dict[str, str] = field(repr=False)

    def intervals(self, level: float = 0.95) -> NDArray[np.float64]:
        """Compute confidence intervals from the standard errors, by the normal approximation.

        Args:
            level: The probability that an interval holds the true value.

        Returns:
            An array with a row (low, high) for each of `names`.

        >>> low, high = result.intervals(0.99).T  # doctest: +SKIP
        """
        check("level", level, Annotated[float, Between(0.01, 1 - 1e-9)])
        half = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(self.covariance.diagonal())
        return np.stack([self.values - half, self.values + half], 1)

    def summary(self) -> str:
        """Format the estimates as a table, followed by the notes.

        Returns:
            Text with each estimate's standard error, z, p-value and 95% interval.

        >>> print(result.summary())  # doctest: +SKIP
        """
        width = max(map(len, self.names))
        titles = ("estimate", "std err", "z", "P>|z|", "[0.025", "0.975]")
        header = " " * width + "".join(f"{title:>12}" for title in titles)
        lines = [f"{name + ':':<13}{fact}" for name, fact in self.about.items()]
        lines += ["=" * len(header), header, "-" * len(header)]
        errors = np.sqrt(self.covariance.diagonal())
        rows = zip(self.names, self.values, errors, self.intervals(), strict=True)
        for name, value, error, (low, high) in rows:
            z = value / error if error else math.nan
            rest = f"{error:>12.3g}{z:>12.2f}{math.erfc(abs(z) / math.sqrt(2)):>12.3f}"
            rest = "  not identified" if np.isnan(error) else f"{rest}{low:>#12.5g}{high:>#12.5g}"
            lines.append(f"{name:<{width}}{value:>#12.5g}{rest}")
        lines.append("=" * len(header))
        lines += [textwrap.fill(f"Note: {note}", len(header)) for note in self.notes]
        return Text("\n".join(lines))
