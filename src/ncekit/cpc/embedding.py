"""Running a CPC network over recordings of any length, while the next ones are being read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ncekit.cpc.network import Reach, SequenceNetwork
from ncekit.cpc.plan import Plan
from ncekit.cpc.settings import Features
from ncekit.data.frames import Block, read_blocks
from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.training.hardware import workers

# Frames that the encoder takes at once: few enough for its layers to stay in the cache.
PIECE = 512
# A job's size in frames times the model's width: about five minutes of sound by default.
JOB_NUMBERS = 5_000_000
MAX_WORKERS, MAX_PADDING = 4, 0.15


class StatefulRun:
    """Runs a network block by block, carrying its state so that the result is that of one call."""

    lag = waiting = 0

    def __init__(self, network: SequenceNetwork, reach: Reach) -> None:
        self.network, self.behind = network, reach.behind
        self.history = network.mean.new_zeros(0, len(network.mean))
        self.state: Tensor | None = None

    def __call__(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        return self.push(self.prepare(frames), last=False)

    def prepare(self, frames: Tensor) -> Tensor:
        """Encode the next (frames, channels) for `push`. It may run ahead of `push`."""
        return torch.cat([self._encode(piece) for piece in frames.split(PIECE)])

    def push(self, latents: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        """Return the next contexts and latents, both (frames, width)."""
        contexts, self.state = self.network.summarise(latents[None], self.state)
        return contexts[0], latents

    def _encode(self, frames: Tensor) -> Tensor:
        seen = torch.cat([self.history, frames])
        self.history = seen[max(0, len(seen) - self.behind) :]
        return self.network.encode(seen[None])[0, -len(frames) :]


class WindowedRun:
    """Runs a user's modules on overlapping windows, no longer than those they trained on."""

    def __init__(self, network: SequenceNetwork, reach: Reach, window: int) -> None:
        self.network, self.window = network, window
        self.warm_up, self.ahead = window // 2, min(reach.ahead, window // 4)
        self.pending = network.mean.new_zeros(0, len(network.mean))
        self.done, self.lag = 0, window

    @property
    def waiting(self) -> int:
        """The number of frames that were pushed and have no output yet."""
        return len(self.pending) - self.done

    def prepare(self, frames: Tensor) -> Tensor:
        return frames

    def push(self, frames: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        """Return the contexts and latents that are ready. Unless `last`, some frames may wait."""
        self.pending = torch.cat([self.pending, frames])
        parts = []
        while len(self.pending) > self.window:
            stop = self.window - self.ahead
            parts.append(self._run(stop))
            self.pending, self.done = self.pending[stop - self.warm_up :], self.warm_up
        parts.append(self._run(len(self.pending) if last else self.done))
        contexts, latents = zip(*parts, strict=True)
        return torch.cat(contexts), torch.cat(latents)

    def _run(self, stop: int) -> tuple[Tensor, Tensor]:
        window = self.pending[: self.window]
        # A short clip is filled up as in training, since the modules may need a whole window.
        window = torch.cat([window, window[-1:].expand(self.window - len(window), -1)])
        contexts, latents = self.network(window[None])
        return contexts[0, self.done : stop], latents[0, self.done : stop]


@dataclass(frozen=True)
class _Job:
    work: Callable[[], list[Block]]
    sequential: bool
    """Whether it must wait for the job before it."""


@dataclass(frozen=True)
class Embedder:
    """Turns recordings into blocks of a network's features, in bounded memory."""

    network: SequenceNetwork
    plan: Plan
    reach: Reach
    windowed: bool
    features: Features | Literal["all"]
    """"all" is the standardised input, the contexts and the latents, side by side."""

    def blocks(self, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        """Yield blocks of features, in the recordings' order."""
        self.network.eval()
        frames = read_blocks(self.plan.modality, recordings, skips, "Embedding")
        run = _in_threads if self.network.mean.is_cpu else _in_this_thread
        return run(self._jobs(frames))

    def _jobs(self, blocks: Iterable[Block]) -> Iterator[_Job]:
        """Yield jobs: one for many short recordings, and several in sequence for a long one."""
        size = JOB_NUMBERS // max(self.plan.width, 256)
        clips: list[Block] = []
        frames = 0
        for block in _joined(blocks, size):
            whole = block.fresh and block.last and not self.windowed
            if clips and (not whole or frames + len(block.values) > size):
                yield _Job(partial(self._embed_clips, clips), sequential=False)
                clips, frames = [], 0
            if whole:
                clips.append(block)
                frames += len(block.values)
                continue
            if block.fresh:
                run, opening = self.run(), block.first
                inputs: list[Floats] = []
            prepared = run.prepare(self._tensor(block))
            work = partial(self._embed_block, run, opening, inputs, block, prepared)
            yield _Job(work, sequential=not block.fresh or self.windowed)
        yield _Job(partial(self._embed_clips, clips), sequential=False)

    def _embed_clips(self, clips: Sequence[Block]) -> list[Block]:
        """Embed whole short recordings in padded batches."""
        done = {}
        for batch in _batches_by_length(clips):
            outputs = _run_padded(self.network, list(map(self._tensor, batch)))
            for clip, *pair in zip(batch, *outputs, strict=True):
                done[id(clip)] = clip.holding(self._features(clip.values, *pair))
        return [done[id(clip)] for clip in clips]

    def _embed_block(
        self,
        run: StatefulRun | WindowedRun,
        opening: int,
        waiting: list[Floats],
        block: Block,
        prepared: torch.Tensor,
    ) -> list[Block]:
        """Embed a long recording's next block. `waiting` is input that has no features yet."""
        inputs = np.concatenate([*waiting, block.values]) if waiting else block.values
        first = block.first + len(block.values) - len(inputs)
        contexts, latents = run.push(prepared, block.last)
        count = len(contexts)
        waiting[:] = [inputs[count:]] if count < len(inputs) else []
        if not count:
            return []
        values = self._features(inputs[:count], contexts, latents)
        return [Block(block.recording, first, values, first == opening, block.last)]

    def run(self) -> StatefulRun | WindowedRun:
        """Begin a pass over one unbroken recording, which carries the network's state."""
        if self.windowed:
            return WindowedRun(self.network, self.reach, self.plan.window)
        return StatefulRun(self.network, self.reach)

    def _features(self, inputs: Floats, contexts: torch.Tensor, latents: torch.Tensor) -> Floats:
        """Return the chosen features, cut to as many frames as `inputs` has."""
        if self.features != "all":
            return (contexts if self.features == "c" else latents)[: len(inputs)].cpu().numpy()
        standard = self.network.standardise(torch.from_numpy(inputs).to(latents.device))
        return torch.cat([x[: len(inputs)] for x in (standard, contexts, latents)], 1).cpu().numpy()

    def _tensor(self, block: Block) -> torch.Tensor:
        return torch.from_numpy(block.values).to(self.network.mean.device)


def _run_padded(network: SequenceNetwork, clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the padded contexts and latents of a batch of whole clips.

    A causal network's frames ignore the padding.
    """
    frames = pad_sequence(list(clips), batch_first=True)
    rows = frames.split(max(1, PIECE // frames.shape[1]))
    latents = torch.cat([network.encode(piece) for piece in rows])
    return network.summarise(latents)[0], latents


def _joined(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Join each unbroken run's blocks until they have `size` frames."""
    parts: list[Block] = []
    for block in blocks:
        parts = [block] if block.fresh else [*parts, block]
        if block.last or block.first + len(block.values) - parts[0].first >= size:
            values = np.concatenate([part.values for part in parts])
            yield Block(block.recording, parts[0].first, values, parts[0].fresh, block.last)
            parts = []


def _batches_by_length(clips: Iterable[Block]) -> Iterator[list[Block]]:
    """Group clips of similar lengths, so that a batch needs little padding."""
    batch: list[Block] = []
    frames = 0
    for clip in sorted(clips, key=lambda clip: -len(clip.values)):
        frames += len(clip.values)
        if batch and frames < (1 - MAX_PADDING) * (len(batch) + 1) * len(batch[0].values):
            yield batch
            batch, frames = [], len(clip.values)
        batch.append(clip)
    if batch:
        yield batch


@torch.no_grad()
def _in_this_thread(jobs: Iterator[_Job]) -> Iterator[Block]:
    """Make and run the jobs one by one. Apple's GPUs crash if several threads use them."""
    for job in jobs:
        yield from job.work()


def _in_threads(jobs: Iterator[_Job]) -> Iterator[Block]:
    """Make and run the jobs on threads with a core each."""

    def after(earlier: list[Future[list[Block]]], job: _Job) -> list[Block]:
        wait(earlier)
        earlier.clear()
        return job.work()

    count = min(torch.get_num_threads(), MAX_WORKERS)
    pending: deque[Future[list[Block]]] = deque()
    with workers(count + 1) as pool:
        while (job := pool.submit(lambda: next(jobs, None)).result()) is not None:
            pending.append(pool.submit(after, list(pending) if job.sequential else [], job))
            while pending and (len(pending) > count or pending[0].done()):
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
