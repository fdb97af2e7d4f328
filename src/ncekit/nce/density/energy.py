"""The energy model: a fitted noise density times a learned ratio, on warped columns."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ncekit.errors import InputError
from ncekit.evaluation.intervals import Estimate
from ncekit.nce.density.ratio import Ratio
from ncekit.nce.noise.base import Noise
from ncekit.nce.noise.warp import Warp

CHUNK = 4096
# Past a bound that was only guessed, the density falls by this many nats, and not to nothing.
PENALTY = 10.0
Z_ERROR, MIN_Z_SAMPLES, MAX_Z_SAMPLES = 0.001, 32_768, 1 << 19
# Weighted sampling tries at most about this many noise rows for each one that it keeps.
MAX_TRIES = 50
# The share of the mass that unweighted sampling may leave above its envelope, and its most tries.
MAX_LOST, MAX_UNWEIGHTED_TRIES = 0.01, 20_000


class Energy(nn.Module):
    """Maps rows (n, columns), in the data's own units, to normalised log-densities (n,)."""

    bounds: Tensor
    """(2, 2, columns): stated and guessed, low and high, in the data's units."""
    log_z: Tensor
    envelope: Tensor
    """The log-ratio above which weighted sampling always keeps a row."""

    def __init__(self, warp: Warp, noise: Noise, ratio: Ratio) -> None:
        super().__init__()
        self.warp, self.noise, self.ratio = warp, noise.requires_grad_(False), ratio
        self.register_buffer("bounds", warp.shift.new_zeros(2, 2, warp.shift.shape[1]))
        self.register_buffer("log_z", warp.shift.new_zeros(()))
        self.register_buffer("envelope", warp.shift.new_zeros(()))

    def forward(self, rows: Tensor) -> Tensor:
        chunks = rows.double().split(CHUNK)
        logs = [self.noise_alone(x) + self.log_ratio(self.warp(x)) for x in chunks]
        return torch.cat(logs) - self.log_z

    def scorer(self) -> Callable[[Tensor], Tensor]:
        """Return what `forward` does, made for speed and without gradients."""
        noise = self.noise.quick()

        @torch.no_grad()
        def score(rows: Tensor) -> Tensor:
            warped, log_dets = self.warp.with_log_det(rows)
            ratios = [self.ratio.quick_mean(x.contiguous()) for x in warped.split(CHUNK // 2)]
            logs = noise(warped) + log_dets + torch.cat(ratios) + self.penalties(warped)
            return (logs - self.log_z).masked_fill(logs.isnan(), -math.inf)

        return score

    def noise_alone(self, rows: Tensor) -> Tensor:
        """Return each row's log-density under the noise, in the data's units."""
        return self.noise.log_prob(self.warp(rows)) + self.warp.log_det(rows)

    def log_ratio(self, warped: Tensor) -> Tensor:
        """Return log(p / p_noise) + log Z for warped rows."""
        ratios = torch.cat([self.ratio(piece).mean(0) for piece in warped.split(CHUNK)])
        return ratios + self.penalties(warped)

    def penalties(self, warped: Tensor) -> Tensor:
        """Return −inf for warped rows past a stated bound, −`PENALTY` past a guessed one, or 0."""
        ends = self.bounds.flatten(0, 1)
        low, high = self.warp(ends).where(ends.isfinite(), ends).view_as(self.bounds).unbind(1)
        stated, guessed = ((warped < low[:, None] - 1e-9) | (warped > high[:, None] + 1e-9)).any(2)
        return torch.where(stated, -math.inf, -PENALTY * guessed)

    @torch.no_grad()
    def normalise(self) -> Estimate:
        """Set log Z by importance sampling, and return it."""
        logs = self.log_ratio(self.noise.draw(MIN_Z_SAMPLES))
        while (error := _standard_error(logs)) > Z_ERROR and len(logs) < MAX_Z_SAMPLES:
            logs = torch.cat([logs, self.log_ratio(self.noise.draw(MIN_Z_SAMPLES))])
        self.log_z = logs.double().logsumexp(0) - math.log(len(logs))
        self.envelope = logs.double().max().clamp(max=self.log_z + math.log(MAX_TRIES))
        value = float(self.log_z)
        return Estimate(value, value - 1.96 * error, value + 1.96 * error)

    @torch.no_grad()
    def sample(self, count: int, update: Callable[[float], None]) -> tuple[Tensor, float]:
        """Draw rows that need no weights. Return them, and their effective sample size."""
        envelope = self.envelope
        if envelope >= self.log_z + math.log(MAX_TRIES):
            draws = (self.noise.draw(MIN_Z_SAMPLES) for _ in range(MAX_Z_SAMPLES // MIN_Z_SAMPLES))
            logs = torch.cat([self.log_ratio(x) for x in draws]).double()
            while logs.clamp(max=envelope).exp().sum() < (1 - MAX_LOST) * logs.exp().sum():
                envelope = envelope + 0.25
        if envelope > self.log_z + math.log(MAX_UNWEIGHTED_TRIES):
            raise InputError(
                "The density is too far from its noise to be sampled: each row would take over "
                f"{MAX_UNWEIGHTED_TRIES:,} tries. Fit again with fewer columns, or another --noise."
            )
        rows, log_weights = self.weighted_sample(count, envelope, update)
        return rows, _effective_size(log_weights)

    @torch.no_grad()
    def weighted_sample(
        self, count: int, envelope: Tensor, update: Callable[[float], None]
    ) -> tuple[Tensor, Tensor]:
        """Draw rows by rejection sampling. Return them, and their log-weights.

        Rows above the envelope are drawn too rarely, which their weights make up for.
        """
        rows, excess, have = [], [], 0
        while have < count:
            warped = self.noise.draw(CHUNK)
            logs = self.log_ratio(warped) - envelope
            kept = (torch.rand(CHUNK).log() < logs).nonzero()[: count - have, 0]
            rows.append(warped[kept])
            excess.append(logs[kept].clamp(min=0))
            update((have := have + len(kept)) / count)
        samples = torch.cat([self.warp.inverse(x) for x in torch.cat(rows).split(CHUNK)])
        return samples, torch.cat(excess).double()


def _effective_size(logs: Tensor) -> float:
    """Return Kish's effective sample size, from log-weights."""
    return float(1 / logs.double().softmax(0).square().sum())


def _standard_error(logs: Tensor) -> float:
    """Return the standard error of the log of the mean weight, from log-weights."""
    return math.sqrt(max(0.0, 1 / _effective_size(logs) - 1 / len(logs)))
