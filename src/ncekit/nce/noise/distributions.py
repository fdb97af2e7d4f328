"""The noise distributions, and bounds on their columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ncekit.errors import InputError
from ncekit.training.gradient import GradientTask
from ncekit.training.loop import Budget, train_part

# A value on a bound is taken to be this share of the typical distance inside it.
MARGIN = 1e-6
UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True)
class Box:
    """Each column's bounds, infinite where there is none."""

    low: Tensor
    high: Tensor

    @classmethod
    def around(cls, rows: Tensor, support: Any, name: str = "support") -> "Box":
        """Read `(low, high)`, and check that the box holds `rows`.

        Each bound is None, a number, or one for each column.
        """
        support = UNBOUNDED if support is None else support
        try:
            sides = (np.asarray(x, float).ravel() for x in support)
            low, high = (np.where(np.isnan(x), y, x) for x, y in zip(sides, UNBOUNDED, strict=True))
            box = cls(*(torch.tensor(np.broadcast_to(x, rows.shape[1])) for x in (low, high)))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} must be (low, high), where each is None, a number, or one for each of "
                f"the {rows.shape[1]} columns, not {support!r}."
            ) from error
        if (box.low >= box.high).any():
            raise InputError(
                f"{name} must have its low bound first, unlike {support!r}."
                + " For two columns, that is ((low, low), (high, high))." * (rows.shape[1] == 2)
            )
        if outside := int((~box.holds(rows)).sum()):
            raise InputError(f"{outside:,} data points lie outside the {name}. Widen it.")
        return box

    def holds(self, rows: Tensor) -> Tensor:
        """Tell whether each row lies within the bounds."""
        return ((rows >= self.low) & (rows <= self.high)).all(-1)

    def take(self, columns: Tensor) -> "Box":
        return Box(self.low[columns], self.high[columns])

    def reflect(self, rows: Tensor) -> Tensor:
        """Fold rows back inside, as mirrors at the bounds would."""
        width = self.high - self.low
        folded = self.high - ((rows - self.low).remainder(2 * width) - width).abs()
        rows = torch.where(rows < self.low, 2 * self.low - rows, rows)
        rows = torch.where(rows > self.high, 2 * self.high - rows, rows)
        return folded.where(width.isfinite(), rows)


class BoxTransform:
    """A bijection from a box onto all of space, which also standardises `rows`.

    An interval is mapped by the normal quantile, so that a Gaussian outside is a uniform inside. A
    half-line is mapped by the logarithm.
    """

    def __init__(self, box: Box, rows: Tensor) -> None:
        above, below = box.low.isfinite(), box.high.isfinite()
        self.box, self.interval, self.half = box, above & below, above ^ below
        self.origin = box.low.where(above, box.high.where(below, 0))
        distance = (rows - self.origin).mean(0).where(self.half, 1)
        self.unit = (box.high - box.low).where(self.interval, distance)
        self.mean, self.scale = rows.new_zeros(()), rows.new_ones(())
        unbounded = self.to_real(rows)[0]
        self.mean, self.scale = unbounded.mean(0), unbounded.std(0)

    def to_real(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the transformed rows, and the log of the Jacobian's determinant."""
        x = (rows - self.origin) / self.unit
        log_dets = torch.zeros_like(x)
        x = x.where((x > 0) | ~(self.half | self.interval), MARGIN)
        x = x.where((x < 1) | ~self.interval, 1 - MARGIN)
        x[:, self.half] = logs = x[:, self.half].log()
        x[:, self.interval] = z = torch.special.ndtri(x[:, self.interval])
        log_dets[:, self.half] = -logs
        log_dets[:, self.interval] = (z**2 + math.log(2 * math.pi)) / 2
        log_dets = log_dets - (self.unit.abs() * self.scale).log()
        return (x - self.mean) / self.scale, log_dets.sum(1)

    def to_box(self, unbounded: Tensor) -> Tensor:
        """Map transformed rows back into the box."""
        x = unbounded * self.scale + self.mean
        x = x.exp().where(self.half, torch.special.ndtr(x).where(self.interval, x))
        return (self.origin + self.unit * x).clamp(self.box.low, self.box.high)


MAX_LEVELS = 1000
# Seen this often each, the values are taken to be all that there are.
COMMON = 5
FLOW_STEPS, BATCH, PIECE = 800, 256, 4096


class Noise(nn.Module):
    """A distribution over rows of numbers, used as those of `torch.distributions` are.

    A subclass gives `forward`, from (n, columns) to log-densities (n,), `draw` and `describe`.
    """

    def draw(self, count: int) -> Tensor:
        """Draw `count` rows, as (count, columns)."""
        raise NotImplementedError

    def describe(self) -> str:
        """Name the distribution in a few words, for summaries."""
        raise NotImplementedError

    def log_prob(self, rows: Tensor) -> Tensor:
        result: Tensor = self(rows)
        return result

    def quick(self) -> Callable[[Tensor], Tensor]:
        """Return `log_prob` for many rows, without gradients and perhaps to only six digits."""
        return self

    @torch.no_grad()
    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.draw(torch.Size(shape).numel()).reshape(*shape, -1)


class Categorical(Noise):
    """Independent columns, each with the frequencies of its levels in the rows `among`.

    Of more than two levels, those beyond the range of these rows are left out.
    """

    def __init__(self, rows: Tensor, among: Tensor | slice) -> None:
        super().__init__()
        self.levels, self.logits = list[Tensor](), nn.ParameterList()
        for column in rows.T:
            values, seen = levels(column), column[among]
            if len(values) > 2:
                values = values[(values >= seen.min()) & (values <= seen.max())]
            counts = torch.bincount(_index(values, seen), minlength=len(values))
            self.levels.append(values)
            self.logits.append((counts.double() + 0.5).log())

    def forward(self, rows: Tensor) -> Tensor:
        total = rows.new_zeros(len(rows), dtype=torch.float64)
        for values, logits, column in zip(self.levels, self.logits, rows.T, strict=True):
            index = _index(values, column)
            total = total + logits.log_softmax(0)[index].where(values[index] == column, -math.inf)
        return total

    def draw(self, count: int) -> Tensor:
        picks = (logits.softmax(0).multinomial(count, True) for logits in self.logits)
        return torch.stack([x[pick] for x, pick in zip(self.levels, picks, strict=True)], 1)

    def describe(self) -> str:
        return "categorical"


class Independent(Noise):
    """The product of two distributions: `chosen` on the columns of `mask`, `rest` on the others."""

    def __init__(self, mask: Tensor, chosen: Noise, rest: Noise) -> None:
        super().__init__()
        self.mask, self.chosen, self.rest = mask, chosen, rest

    def forward(self, rows: Tensor) -> Tensor:
        return self.chosen.log_prob(rows[:, self.mask]) + self.rest.log_prob(rows[:, ~self.mask])

    def draw(self, count: int) -> Tensor:
        rows = torch.empty(count, len(self.mask), dtype=torch.float64)
        rows[:, self.mask], rows[:, ~self.mask] = self.chosen.draw(count), self.rest.draw(count)
        return rows

    def describe(self) -> str:
        return f"{self.rest.describe()}, and {self.chosen.describe()} for discrete columns"


class Flow(Noise):
    """A neural spline flow on whitened rows. Its couplings sample as quickly as they score."""

    mean: Tensor
    factor: Tensor

    def __init__(self, columns: int) -> None:
        from zuko.flows import NSF

        super().__init__()
        self.register_buffer("mean", torch.zeros(columns, dtype=torch.float64))
        self.register_buffer("factor", torch.eye(columns, dtype=torch.float64))
        self.splines = NSF(columns, transforms=3, passes=2, hidden_features=(64, 64))
        for parameter in self.splines.parameters():
            parameter.data.mul_(0.3)  # Start near the Gaussian.

    def forward(self, rows: Tensor) -> Tensor:
        white = ((rows - self.mean) @ self.factor).float()
        logs = torch.cat([self.splines().log_prob(piece) for piece in white.split(PIECE)])
        return logs + self.factor.diagonal().log().sum()

    def draw(self, count: int) -> Tensor:
        sizes = [min(PIECE, count - first) for first in range(0, count, PIECE)]
        white = torch.cat([self.splines().sample((size,)) for size in sizes]).double()
        return self.mean + white @ self.factor.inverse()

    def describe(self) -> str:
        return "a flow"


class _NegativeLogLikelihood(nn.Module):
    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self.flow = flow

    def forward(self, rows: Tensor) -> Tensor:
        return -self.flow.log_prob(rows).mean()


class BoundedNoise(Noise):
    """An unbounded noise distribution, mapped into a box."""

    def __init__(self, transform: BoxTransform, noise: Noise) -> None:
        super().__init__()
        self.transform, self.noise = transform, noise

    def forward(self, rows: Tensor) -> Tensor:
        unbounded, log_det = self.transform.to_real(rows)
        logs = self.noise.log_prob(unbounded) + log_det
        return logs.where(self.transform.box.holds(rows), -math.inf)

    def draw(self, count: int) -> Tensor:
        return self.transform.to_box(self.noise.draw(count))

    def describe(self) -> str:
        bounded = (self.transform.interval | self.transform.half).any()
        return self.noise.describe() + " mapped into the support" * bool(bounded)


class UserNoise(Noise):
    """A user's distribution. One over fewer dimensions than a point is repeated independently."""

    def __init__(self, distribution: Any, shape: torch.Size) -> None:
        super().__init__()
        if not all(hasattr(distribution, method) for method in ("sample", "log_prob")):
            raise InputError(
                "noise must be None, gaussian, mixture, flow, categorical, or an object with "
                f"sample and log_prob, as in torch.distributions, not {distribution!r}."
            )
        # In a list, so that a module's parameters aren't taken for fitted ones.
        self.held, self.example = [distribution], distribution.sample((1,))[0]
        dims = self.example.shape
        if dims.numel() != shape.numel() and shape[len(shape) - len(dims) :] != dims:
            raise InputError(
                f"The noise gives points of shape {tuple(dims)}, and the data's are {tuple(shape)}."
            )
        self.repeats = shape.numel() // dims.numel()

    def forward(self, rows: Tensor) -> Tensor:
        points = rows.reshape(-1, *self.example.shape).to(self.example)
        try:
            logs: Tensor = self.held[0].log_prob(points)
        except ValueError as error:
            raise InputError(
                "The noise doesn't cover the data: some points are outside its support, where "
                "NCE can learn nothing. Widen the noise, or leave it out to have it fitted."
            ) from error
        return logs.detach().to(rows).reshape(len(rows), -1).sum(1)

    def draw(self, count: int) -> Tensor:
        points: Tensor = self.held[0].sample((count * self.repeats,))
        return points.reshape(count, -1).to("cpu", torch.float64)


def is_discrete(column: Tensor) -> bool:
    """Tell whether a column is discrete: a few recurring values, or a small range of integers.

    The range must be one that the data could fill.
    """
    values, counts = column.unique(return_counts=True)
    if len(values) <= 16 and counts.min() >= COMMON:
        return True
    whole = not (values % 1).any() and len(values) <= len(column) / 2
    return whole and len(levels(column)) <= MAX_LEVELS


def levels(column: Tensor) -> Tensor:
    """Return the values that occur and, where some are rare as in counts, the integers between."""
    values, counts = column.unique(return_counts=True)
    if counts.min() >= COMMON or (values % 1).any() or len(values) == 1:
        return values  # type: ignore[no-any-return]
    step = int(np.gcd.reduce(values.diff().long().numpy()))
    count = min(int(values[-1] - values[0]) // step, 100 * MAX_LEVELS) + 1
    return torch.cat([values, values[0] + step * torch.arange(count)]).unique()  # type: ignore[no-any-return]


def fit_flow(rows: Tensor, rng: np.random.Generator) -> Flow:
    """Fit a flow to standardised rows by maximum likelihood, holding out a tenth to stop early."""
    flow, width = Flow(rows.shape[1]), rows.shape[1]
    covariance = rows.T.cov().reshape(width, width) + 1e-8 * torch.eye(width)
    flow.mean, flow.factor = rows.mean(0), torch.linalg.cholesky(covariance).inverse().T
    rows = rows[rng.permutation(len(rows))]
    held_out, training = rows.tensor_split([min(1 + len(rows) // 10, 2000)])
    task = GradientTask(
        _NegativeLogLikelihood(flow),
        lambda rng: [training[rng.integers(len(training), size=BATCH)]],
        [[held_out]],
        learning_rate=5e-3,
        weight_decay=0.3,
        seed=int(rng.integers(2**32)),
    )
    train_part(task, Budget(FLOW_STEPS, patience=3), "Fitting the noise")
    return flow.requires_grad_(False)


def _index(values: Tensor, column: Tensor) -> Tensor:
    return torch.searchsorted(values, column.to(values).contiguous()).clamp(max=len(values) - 1)
