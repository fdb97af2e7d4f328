"""How surprising each frame is, against a sample of what training saw."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median_low

import torch
from torch import Tensor, nn

from ncekit.nn.contexts import running_mean
from ncekit.nn.network import SequenceObjective

BANK, PIECE = 1024, 2048
# Distances are to many neighbours, so that a fault in the training data still shows.
NEIGHBOURS, SLOW_NEIGHBOURS = 32, 128
# Held-out frames may hold faults too, so the rarest of them don't set the scale.
LEVELS, TAIL = 50, 0.02
# One wild frame counts for no more than this in a running mean.
MOST_IN_MEAN = 4.0


@dataclass
class Past:
    """What one unbroken run carries from block to block."""

    contexts: Tensor | None = None
    frames: int = 0
    totals: dict[str, Tensor] = field(default_factory=dict)


class Surprise(nn.Module):
    """−log of the share of held-out frames that are as odd.

    The prediction's miss finds a broken pattern. It is a ratio, and can't see a new state that is
    easy to predict, so the other signs are distances from the bank: of the input, of the context,
    and of the input's running mean.
    """

    inputs: Tensor
    contexts: Tensor
    latents: Tensor
    trends: Tensor
    centres: Tensor
    spreads: Tensor
    levels: Tensor
    settling: Tensor

    def __init__(self, objective: SequenceObjective, window: int, overlap: int) -> None:
        super().__init__()
        loss = objective.loss
        self.window, self.step = window, min(overlap + 1, loss.horizon)
        self.widths = [len(objective.network.mean), loss.context_width, loss.latent_width]
        names = ("inputs", "contexts", "latents", "trends")
        for name, width in zip(names, [*self.widths, self.widths[0]], strict=True):
            self.register_buffer(name, torch.zeros(BANK, width, dtype=torch.float16))
        # Of the four signs, and then of the three paces.
        self.register_buffer("centres", torch.zeros(7))
        self.register_buffer("spreads", torch.ones(7))
        self.register_buffer("levels", torch.zeros(LEVELS))
        self.register_buffer("settling", torch.zeros((), dtype=torch.int64))

    @torch.no_grad()
    def calibrate(
        self, objective: SequenceObjective, seen: Iterable[Tensor], unseen: Iterable[Tensor]
    ) -> None:
        """Both give unbroken runs, as (frames, inputs + contexts + latents)."""
        seen = [run.nan_to_num().clamp(-1e4, 1e4) for run in seen]
        # Running means take a few windows to look like the bank's, unless its runs are short.
        self.settling.fill_(min(4 * self.window, median_low(map(len, seen)) // 2))
        banks = (self.inputs, self.contexts, self.latents)
        for bank, part in zip(banks, self._parts(_sample(seen)), strict=True):
            bank.copy_(part)
        trends = [self._mean("trend", self._parts(run)[0], Past()) for run in seen]
        settled = [run[self.window :] for run in trends]
        self.trends.copy_(_sample(settled if any(map(len, settled)) else trends))

        # The held-out data alone may be too short, or too odd, to weigh one sign against another.
        runs = [self._signs(objective, run, Past()) for run in (*seen, *unseen)]
        self._standardise(slice(4), runs)
        runs = [self._paces(run, Past(frames=len(run))) for run in runs]
        self._standardise(slice(4, 7), runs)
        oddities = torch.cat([self._oddity(run) for run in runs[len(seen) :]])
        shares = 1 - torch.logspace(0, math.log10(TAIL), LEVELS, device=oddities.device)
        self.levels.copy_(oddities.quantile(shares) + 1e-5 * torch.arange(LEVELS).to(shares))

    @torch.no_grad()
    def forward(self, objective: SequenceObjective, rows: Tensor, past: Past) -> Tensor:
        """(frames,), in nats, for the next rows of a run."""
        signs = torch.cat([self._signs(objective, piece, past) for piece in rows.split(PIECE)])
        oddity, levels = self._oddity(self._paces(signs, past)), self.levels
        below = (torch.searchsorted(levels, oddity) - 1).clamp(0, LEVELS - 2)
        within = below + (oddity - levels[below]) / levels.diff()[below].clamp(min=1e-6)
        slope = (LEVELS // 2) / (levels[-1] - levels[-1 - LEVELS // 2]).clamp(min=0.3)
        beyond = (oddity - levels[-1]).relu() * slope
        return (within.clamp(0, LEVELS - 1) + beyond) * -math.log(TAIL) / (LEVELS - 1)

    def _signs(self, objective: SequenceObjective, rows: Tensor, past: Past) -> Tensor:
        """(frames, 4), NaN where a sign has too little past to go on."""
        inputs, contexts, latents = self._parts(rows)
        earlier = contexts[:1].expand(self.step, -1) if past.contexts is None else past.contexts
        known = torch.cat([earlier, contexts])
        queries = objective.loss._predict(known[: -self.step])[:, self.step - 1]
        queries = queries + objective.loss._predict_steady(known[: -self.step])
        miss = (queries @ self.latents.float().T).logsumexp(1) - (queries * latents).sum(1)
        scale = self.contexts.float().std(0)
        scale = scale + 0.1 * scale.mean() + 1e-6
        signs = torch.stack(
            [
                _distance(inputs, self.inputs, NEIGHBOURS),
                _distance(contexts / scale, self.contexts / scale, NEIGHBOURS),
                miss.asinh(),
                _distance(self._mean("trend", inputs, past), self.trends, SLOW_NEIGHBOURS),
            ],
            1,
        )
        signs[: max(0, self.step - 1 - past.frames)] = math.nan  # They reach before the start.
        signs[: max(0, self.step + self.window // 4 - past.frames), 1:] = math.nan
        signs[: max(0, self.window - past.frames), 3] = math.nan
        past.contexts, past.frames = known[-self.step :], past.frames + len(rows)
        return signs

    def _paces(self, signs: Tensor, past: Past) -> Tensor:
        """(frames, 3): the strongest quick sign, the running mean of those, and the slow sign."""
        signs = (signs - self.centres[:4]) / self.spreads[:4]
        ages = torch.arange(past.frames - len(signs), past.frames, device=signs.device) + 1
        signs[:, 1::2] *= (ages / self.settling).clamp(max=1)[:, None] ** 2
        quick = signs[:, :3].nan_to_num(0.0)
        lasting = self._mean("signs", quick.mean(1, keepdim=True), past)[:, 0]
        lasting[: max(0, self.window - past.frames + len(signs))] = math.nan
        return torch.stack([quick.amax(1), lasting, signs[:, 3]], 1)

    def _oddity(self, paces: Tensor) -> Tensor:
        """The length of their excesses, so that paces which agree count for more."""
        excesses = ((paces - self.centres[4:]) / self.spreads[4:]).nan_to_num(0.0)
        return nn.functional.softplus(excesses, 3).square().sum(1).sqrt()

    def _mean(self, name: str, rows: Tensor, past: Past) -> Tensor:
        totals = past.totals.get(name, rows.new_zeros(1, rows.shape[1] + 1))
        rows = rows.clamp(-MOST_IN_MEAN, MOST_IN_MEAN)[None]
        means, past.totals[name] = running_mean(rows, totals, math.exp(-1 / self.window))
        return means[0]

    def _standardise(self, which: slice, runs: Sequence[Tensor]) -> None:
        values = torch.cat(list(runs))
        low, middle, high = values.nanquantile(values.new_tensor([0.1, 0.5, 0.9]), 0)
        self.centres[which] = middle.nan_to_num(0.0)
        spreads = torch.maximum(high - middle, (high - low) / 2).clamp(min=0.05)
        self.spreads[which] = spreads.nan_to_num(1e6)

    def _parts(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split_with_sizes(self.widths, 1)


def _sample(runs: list[Tensor]) -> Tensor:
    rows = torch.cat(runs)
    return rows[torch.linspace(0, len(rows) - 1, BANK).long()]


def _distance(rows: Tensor, bank: Tensor, neighbours: int) -> Tensor:
    nearest = torch.cdist(rows, bank.float()).topk(neighbours, largest=False, sorted=False).values
    return (nearest.mean(1) / math.sqrt(bank.shape[1]) + 0.03).log()
