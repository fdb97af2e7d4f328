"""Training a labeller of frames on short crops of a tape."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.data.recordings import Floats, Ints
from ncekit.evaluation.intervals import Array
from ncekit.events.labeller import FrameLabeller
from ncekit.events.tape import Tape
from ncekit.labelling.head import Context
from ncekit.progress import progress

# The updates for a few marks. There is one more for every four marks, up to three times as many.
UPDATES = 500
LEARNING_RATE, WEIGHT_DECAY = 0.01, 0.05
CROPS, SCORED_ROWS, STRETCH = 24, 48, 0.1
# The loss is remembered for cells of so many rows, as this at first, and never as less than that.
CELL, UNSEEN_LOSS, LEAST_LOSS = 16, 0.3, 0.02

Vary = Callable[[Tensor, Tensor], Tensor]
"""Changes (crops, rows, width) at random, in ways that keep their labels, given some background."""


def train(tape: Tape, allowed: Array, context: Context, vary: Vary, ignored: int) -> FrameLabeller:
    """Learn from the `allowed` rows alone, and from all but the last `ignored` features."""
    crops = _Crops(tape, allowed, context.reach)
    mean, gain = map(torch.from_numpy, _standardisation(tape.values, crops.known, ignored))
    updates = round(UPDATES * min(3, 1 + len(crops.centres) / 2000))
    with torch.random.fork_rng([]), torch.enable_grad(), progress("Learning events") as update:
        torch.default_generator.manual_seed(0)
        labeller = FrameLabeller(len(mean), tape.targets.shape[1], context)
        optimiser = torch.optim.AdamW(labeller.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, LEARNING_RATE, updates, pct_start=0.15
        )
        for done in range(updates):
            rows, seen = crops.draw()
            values = vary(*(torch.from_numpy(tape.values[x]) for x in (rows, crops.background())))
            steps = labeller.each((values - mean) * gain) * torch.from_numpy(seen)
            rows, seen = (x[:, context.reach : -context.reach] for x in (rows, seen))
            targets = torch.from_numpy(tape.targets[rows]).float()
            weights = torch.from_numpy(tape.weights[rows] * seen).float()
            losses = F.binary_cross_entropy_with_logits(
                labeller.around.of_steps(steps), targets, weights, reduction="none"
            ).sum(2)
            optimiser.zero_grad()
            losses.mean().backward()
            nn.utils.clip_grad_norm_(labeller.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            crops.remember(rows, losses.detach().numpy())
            update((done + 1) / updates)
    each = labeller.requires_grad_(False).each
    each.weight.mul_(gain)
    each.bias.sub_(each.weight @ mean)
    return labeller


class _Crops:
    """Draws half of its crops around marks, and half where the loss has lately been high."""

    def __init__(self, tape: Tape, allowed: Array, reach: int) -> None:
        self.positions, self.allowed, self.rng = tape.positions, allowed, np.random.default_rng(0)
        self.offsets = np.arange(SCORED_ROWS + 2 * reach) - reach - SCORED_ROWS // 2
        self.known = np.flatnonzero(allowed & tape.weights.any(1))
        near = np.convolve(tape.targets.any(1), np.ones(5), "full")[2:-2] > 0
        self.quiet = self.known[~near[self.known]]
        self.centres, kinds = (x[allowed[tape.centres]] for x in (tape.centres, tape.kinds))
        self.shares = np.bincount(kinds)[kinds] ** -0.5  # Rare classes come up more often.
        self.losses = np.full(len(allowed) // CELL + 1, UNSEEN_LOSS)
        self.cells = np.unique(self.known // CELL)

    def draw(self) -> tuple[Ints, Array]:
        """Return (crops, rows) of the tape at random speeds, and whether each row may be seen."""
        half, rng, losses = CROPS // 2, self.rng, self.losses[self.cells]
        marked = rng.choice(self.centres, half, p=self.shares / self.shares.sum())
        hard = CELL * rng.choice(self.cells, half, p=losses / losses.sum())
        centres = np.append(marked, self.known[self.known[:-1].searchsorted(hard)])[:, None]
        speeds = np.exp(rng.uniform(-STRETCH, STRETCH, (CROPS, 1)))
        shifts = np.rint(speeds * (self.offsets + SCORED_ROWS * rng.uniform(-0.5, 0.5, (CROPS, 1))))
        rows = (centres + shifts.astype(int)).clip(0, len(self.allowed) - 1)
        seen = self.allowed[rows] & (self.positions[rows] - self.positions[centres] == shifts)
        return rows, seen[..., None]

    def background(self) -> Ints:
        """Return (crops, rows) with no mark, for half of the crops, or none if all is marked."""
        count = CROPS // 2 * bool(len(self.quiet))
        starts = self.rng.integers(max(1, len(self.quiet)), size=(count, 1))
        return np.asarray(self.quiet.take(starts + np.arange(len(self.offsets)), mode="wrap"))

    def remember(self, rows: Ints, losses: Floats) -> None:
        self.losses[rows // CELL] = LEAST_LOSS
        np.maximum.at(self.losses, rows // CELL, losses.clip(max=1))


def _standardisation(values: Floats, rows: Ints, ignored: int) -> tuple[Floats, Floats]:
    """Return each feature's mean and gain. One that hardly varies isn't amplified to match."""
    some, used = values[rows[:: 1 + len(rows) // 20_000]], values.shape[1] - ignored
    variances, gain = some[:, :used].var(0), np.zeros(values.shape[1], np.float32)
    gain[:used] = ((variances + variances.mean()) / 2 + 1e-12) ** -0.5
    return some.mean(0), gain
