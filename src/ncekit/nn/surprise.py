"""How surprising each frame is, against a sample of what training saw."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ncekit.nn.network import SequenceObjective

BANK, NEIGHBOURS, PIECE = 1024, 32, 2048
# Held-out frames may hold faults too, so the rarest of them don't set the scale.
LEVELS, TAIL = 50, 0.02
MOST_FOR_SLOW = 3.0


@dataclass
class Past:
    """What one unbroken run carries from block to block."""

    contexts: Tensor | None = None
    frames: int = 0
    slow: float = 0.0


class Surprise(nn.Module):
    """−log of the share of held-out frames that are as odd, from three signs.

    The prediction's miss finds a broken pattern. It is a ratio, and can't see a new state that is
    easy to predict, so the others are the distances of the input and of the context from the bank.
    The strongest sign counts, or their running mean if that is stronger: a mild oddity that lasts.
    """

    inputs: Tensor
    contexts: Tensor
    latents: Tensor
    centres: Tensor
    spreads: Tensor
    levels: Tensor

    def __init__(self, objective: SequenceObjective, window: int, overlap: int) -> None:
        super().__init__()
        loss = objective.loss
        self.window, self.step = window, min(overlap + 1, loss.horizon)
        widths = (len(objective.network.mean), loss.context_width, loss.latent_width)
        for name, width in zip(("inputs", "contexts", "latents"), widths, strict=True):
            self.register_buffer(name, torch.zeros(BANK, width, dtype=torch.float16))
        # Of the three signs, of the strongest, and of the running mean.
        self.register_buffer("centres", torch.zeros(5))
        self.register_buffer("spreads", torch.ones(5))
        self.register_buffer("levels", torch.zeros(LEVELS))

    @torch.no_grad()
    def calibrate(
        self, objective: SequenceObjective, seen: Iterable[Tensor], unseen: Iterable[Tensor]
    ) -> None:
        """Both give unbroken runs, as (frames, inputs + contexts + latents)."""
        rows = torch.cat(list(seen)).nan_to_num().clamp(-1e4, 1e4)
        rows = rows[torch.linspace(0, len(rows) - 1, BANK).long()]
        for bank, part in zip(self._banks(), self._parts(rows), strict=True):
            bank.copy_(part)
        runs = [self._signs(objective, run, Past()) for run in unseen]
        self._standardise(slice(3), runs)
        runs = [self._paces(run, Past()) for run in runs]
        self._standardise(slice(3, 5), runs)
        oddities = torch.cat([self._oddity(run) for run in runs])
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
        """(frames, 3), NaN where a sign has too little past to go on."""
        inputs, contexts, latents = self._parts(rows)
        earlier = contexts[:1].expand(self.step, -1) if past.contexts is None else past.contexts
        known = torch.cat([earlier, contexts])
        queries = objective.loss._predict(known[: -self.step])[:, self.step - 1]
        queries = queries + objective.loss._predict_steady(known[: -self.step])
        miss = (queries @ self.latents.float().T).logsumexp(1) - (queries * latents).sum(1)
        scale = self.contexts.float().std(0)
        scale = scale + 0.1 * scale.mean() + 1e-6
        far = (
            _distance(inputs, self.inputs.float()),
            _distance(contexts / scale, self.contexts / scale),
        )
        signs = torch.stack([far[0], far[1], miss.asinh()], 1)
        signs[: max(0, self.step + self.window // 4 - past.frames), 1:] = math.nan
        past.contexts, past.frames = known[-self.step :], past.frames + len(rows)
        return signs

    def _paces(self, signs: Tensor, past: Past) -> Tensor:
        """(frames, 2): the strongest sign, and the running mean of them all."""
        signs = ((signs - self.centres[:3]) / self.spreads[:3]).nan_to_num(0.0)
        slow = []
        for mean in signs.clamp(-MOST_FOR_SLOW, MOST_FOR_SLOW).mean(1).tolist():
            past.slow += (mean - past.slow) / self.window
            slow.append(past.slow)
        return torch.stack([signs.amax(1), signs.new_tensor(slow)], 1)

    def _oddity(self, paces: Tensor) -> Tensor:
        return ((paces - self.centres[3:]) / self.spreads[3:]).amax(1)

    def _standardise(self, which: slice, runs: Sequence[Tensor]) -> None:
        values = torch.cat(list(runs))
        low, middle, high = values.nanquantile(values.new_tensor([0.1, 0.5, 0.9]), 0)
        self.centres[which] = middle.nan_to_num(0.0)
        spreads = torch.maximum(high - middle, (high - low) / 2).clamp(min=0.05)
        self.spreads[which] = spreads.nan_to_num(1e6)

    def _banks(self) -> list[Tensor]:
        return [self.inputs, self.contexts, self.latents]

    def _parts(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split_with_sizes([bank.shape[1] for bank in self._banks()], 1)


def _distance(rows: Tensor, bank: Tensor) -> Tensor:
    """The log of the mean distance to many neighbours, so that a fault in the bank still shows."""
    nearest = torch.cdist(rows, bank).topk(NEIGHBOURS, largest=False, sorted=False).values
    return (nearest.mean(1) / math.sqrt(bank.shape[1]) + 0.03).log()
