"""What `estimate` gives."""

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
    """Shown as it reads, also as the last value of a notebook's cell."""

    __repr__ = str.__str__


@dataclass(frozen=True)
class EstimateResult:
    params: Any
    """NumPy arrays, laid out as the initial parameters were."""
    standard_errors: Any
    """Likewise. NaN for a parameter that isn't identified."""
    log_z: float | None
    """None after conditional NCE."""
    log_z_error: float | None
    converged: bool
    identified: bool
    notes: list[str]
    names: list[str] = field(repr=False)
    """Of the entries of `values` and `covariance`: every parameter, then log Z if it is learned."""
    values: NDArray[np.float64] = field(repr=False)
    covariance: NDArray[np.float64] = field(repr=False)
    loss: float = field(repr=False)
    module: nn.Module | None = field(repr=False)
    """A fitted copy, if the model was a module."""
    about: dict[str, str] = field(repr=False)

    def intervals(self, level: float = 0.95) -> NDArray[np.float64]:
        """(low, high) for each of `names`."""
        check("level", level, Annotated[float, Between(0.01, 1 - 1e-9)])
        half = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(self.covariance.diagonal())
        return np.stack([self.values - half, self.values + half], 1)

    def summary(self) -> str:
        """A table of the estimates, and what to beware of."""
        width = max(map(len, self.names))
        titles = ("estimate", "std err", "z", "P>|z|", "[0.025", "0.975]")
        header = " " * width + "".join(f"{title:>12}" for title in titles)
        lines = [f"{name + ':':<13}{fact}" for name, fact in self.about.items()]
        lines += ["=" * len(header), header, "-" * len(header)]
        errors = np.sqrt(self.covariance.diagonal())
        for name, value, error, (low, high) in zip(
            self.names, self.values, errors, self.intervals(), strict=True
        ):
            z = value / error if error else math.nan
            rest = f"{error:>12.3g}{z:>12.2f}{math.erfc(abs(z) / math.sqrt(2)):>12.3f}"
            rest += f"{low:>#12.5g}{high:>#12.5g}"
            lines.append(
                f"{name:<{width}}{value:>#12.5g}"
                + ("  not identified" if np.isnan(error) else rest)
            )
        lines.append("=" * len(header))
        lines += [textwrap.fill(f"Note: {note}", len(header)) for note in self.notes]
        return Text("\n".join(lines))
