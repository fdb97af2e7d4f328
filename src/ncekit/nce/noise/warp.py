"""A smooth increasing map for each column, which removes skew, edges and heavy tails."""

import numpy as np
import torch
from torch import Tensor, nn

# No bend is sharper than this share of a column's spread, so that none makes a spike.
SHARPEST = 0.03
MAX_ROWS, ITERATIONS, BISECTIONS = 4000, 60, 60


class Warp(nn.Module):
    """A smooth increasing map of each column.

    z = w₀ x + Σ wₖ asinh((x − aₖ) / sₖ) + b, with anchors a at a column's ends and middle.
    """

    anchors: Tensor
    scales: Tensor
    weights: Tensor
    shift: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        for name, rows in (("anchors", 3), ("scales", 3), ("weights", 4), ("shift", 1)):
            self.register_buffer(name, torch.ones(rows, columns, dtype=torch.float64))

    def forward(self, rows: Tensor) -> Tensor:
        bends = self.weights[1:] * self._offsets(rows).asinh()
        return self.weights[0] * rows + bends.sum(1) + self.shift

    def log_det(self, rows: Tensor) -> Tensor:
        """Return the log of the Jacobian's determinant, (n,)."""
        bends = self.weights[1:] / self.scales * (1 + self._offsets(rows).square()).rsqrt()
        return (self.weights[0] + bends.sum(1)).log().sum(1)

    def with_log_det(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return both at once, by logarithms, which are several times quicker than asinh."""
        columns = rows.T.contiguous()
        warped, slopes = self.weights[0, :, None] * columns + self.shift.T, self.weights[0, :, None]
        for anchor, scale, weight in zip(self.anchors, self.scales, self.weights[1:], strict=True):
            offsets = (columns - anchor[:, None]).div_(scale[:, None])
            roots = offsets.square().add_(1).sqrt_()
            warped.addcmul_(offsets.abs().add_(roots).log_().copysign_(offsets), weight[:, None])
            slopes = slopes.addcdiv((weight / scale)[:, None], roots)
        return warped.T, slopes.log_().sum(0)

    def inverse(self, warped: Tensor) -> Tensor:
        middle, unit = self.anchors[1], self.scales[1]
        # Bisection on asinh of the distance keeps the precision relative, however far out.
        place, step = torch.zeros_like(warped), 20.0
        for _ in range(BISECTIONS):
            place += step * (warped - self(middle + unit * place.sinh())).sign()
            step /= 2
        return middle + unit * place.sinh()

    def _offsets(self, rows: Tensor) -> Tensor:
        return (rows[:, None] - self.anchors) / self.scales


def fit_warp(rows: Tensor, bend: bool, rng: np.random.Generator) -> Warp:
    """Fit the warp that makes the rows most like one Gaussian. Without `bend`, it only scales."""
    warp, sample = Warp(rows.shape[1]), rows[rng.permutation(len(rows))[:MAX_ROWS]]
    low, first, middle, third, high = sample.quantile(rows.new_tensor([0, 0.25, 0.5, 0.75, 1]), 0)
    spread = (third - first).where(third > first, sample.std(0))
    warp.anchors, warp.scales = torch.stack([low, middle, high]), spread.repeat(3, 1)
    warp.weights[0], warp.weights[1:] = 1 / spread, 0
    if bend:
        _fit_bends(warp, sample, spread)
    warped = warp(rows)
    warp.weights = warp.weights / warped.std(0)
    warp.shift = (warp.shift - warped.mean(0)) / warped.std(0)
    return warp


def _fit_bends(warp: Warp, sample: Tensor, spread: Tensor) -> None:
    """Set the warp's weights and scales by maximum likelihood, with L-BFGS."""
    free = sample.new_zeros(7, len(spread))
    free[1:4] = -2
    optimiser = torch.optim.LBFGS(
        [free.requires_grad_()], max_iter=ITERATIONS, line_search_fn="strong_wolfe"
    )

    def assign(values: Tensor) -> None:
        shares = values[:4].softmax(0)
        warp.weights = torch.cat([shares[:1] / spread, shares[1:]])
        warp.scales = spread * (SHARPEST + values[4:].clamp(max=10).exp())

    def loss() -> Tensor:
        optimiser.zero_grad()
        assign(free)
        warped = warp(sample)
        correlations = warped.T.corrcoef().reshape(len(spread), -1) + 1e-3 * torch.eye(len(spread))
        value = correlations.logdet() / 2 + warped.std(0).log().sum()
        value = value - warp.log_det(sample).mean() + free.square().sum() / (20 * len(sample))
        value.backward()
        return value  # type: ignore[no-any-return]

    optimiser.step(loss)
    assign(free.detach())
