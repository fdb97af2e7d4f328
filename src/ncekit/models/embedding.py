"""From recordings to a network's frames, many short ones at once and long ones in blocks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn.utils.rnn import pad_sequence

from ncekit.data.frames import Block, read_blocks
from ncekit.data.recordings import Recording, Skips
from ncekit.models.plan import Plan
from ncekit.nn.network import Reach, SequenceNetwork
from ncekit.nn.running import StatefulRun, WindowedRun
from ncekit.settings.cpc import Features

# In frames of the usual width: how many wait to be sorted by length, and how many run at once.
WAITING, BATCH, USUAL_WIDTH = 65_536, 8192, 352


@dataclass(frozen=True)
class Embedder:
    network: SequenceNetwork
    plan: Plan
    reach: Reach
    windowed: bool
    features: Features

    def blocks(self, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        """Blocks of features, in order."""
        self.network.eval()
        waiting: list[Block] = []
        frames = 0
        for block in read_blocks(self.plan.domain(), recordings, skips, "Embedding"):
            # The presets are causal, so padding after a clip doesn't change its frames.
            whole = block.first == 0 and block.last and not self.windowed
            if not whole or frames > self._scaled(WAITING):
                yield from self._together(waiting)
                waiting, frames = [], 0
            if whole:
                waiting.append(block)
                frames += len(block.values)
                continue
            if block.first == 0:
                run, first = self._run(), 0
            with torch.no_grad():
                values = self._choose(*run.push(self._tensor(block), block.last)).cpu().numpy()
            if len(values):
                yield Block(block.recording, first, values, block.last)
            first += len(values)
        yield from self._together(waiting)

    def _together(self, blocks: Sequence[Block]) -> list[Block]:
        done = {}
        for batch in _batches(blocks, self._scaled(BATCH)):
            with torch.no_grad():
                outputs = self.network(
                    pad_sequence(list(map(self._tensor, batch)), batch_first=True)
                )
            for block, values in zip(batch, self._choose(*outputs).cpu().numpy(), strict=True):
                done[block.recording] = Block(block.recording, 0, values[: len(block.values)], True)
        return [done[block.recording] for block in blocks]

    def _run(self) -> StatefulRun | WindowedRun:
        if self.windowed:
            return WindowedRun(self.network, self.reach, self.plan.window)
        return StatefulRun(self.network, self.reach)

    def _choose(self, contexts: torch.Tensor, latents: torch.Tensor) -> torch.Tensor:
        return contexts if self.features == "c" else latents

    def _tensor(self, block: Block) -> torch.Tensor:
        return torch.from_numpy(block.values).to(self.network.mean.device)

    def _scaled(self, frames: int) -> int:
        return frames * USUAL_WIDTH // max(self.plan.width, USUAL_WIDTH)


def _batches(blocks: Iterable[Block], frames: int) -> Iterator[list[Block]]:
    """Blocks of like length, up to `frames` at a time with their padding."""
    ordered = sorted(blocks, key=lambda block: -len(block.values))
    while ordered:
        count = max(1, frames // len(ordered[0].values))
        yield ordered[:count]
        del ordered[:count]
