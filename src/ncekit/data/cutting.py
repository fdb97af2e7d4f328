"""Recutting sound, as it arrives, into blocks that hold whole frames."""

from collections.abc import Iterable, Iterator

import numpy as np

from ncekit.data.recordings import Floats


class FrameCutter:
    """Cuts a stream of samples into blocks that hold whole frames.

    Frame t covers `span` samples from t × hop − lead, with zeros outside the recording.

    There is a frame for each hop whose centre is inside it, and at least one. A block is empty if
    it holds no frame.
    """

    def __init__(self, hop: int, span: int, lead: int) -> None:
        self.hop, self.span = hop, span
        self.pending, self.skip = np.zeros(max(lead, 0), np.float32), max(-lead, 0)
        self.total = self.made = 0

    def push(self, samples: Floats) -> Floats:
        """Add samples, and return a block with the frames that they complete."""
        self.total += len(samples)
        self.pending = np.concatenate([self.pending, samples[self.skip :]])
        self.skip = max(0, self.skip - len(samples))
        return self._take((len(self.pending) - self.span) // self.hop + 1)

    def flush(self, samples: Floats) -> Floats:
        """Add the last samples, and return a block with all the frames that remain."""
        made, block = self.made, self.push(samples)
        head = block[: (self.made - made) * self.hop]
        self.pending = np.concatenate([head, self.pending, np.zeros(self.span + self.hop, "f4")])
        return self._take(max(self.total > 0, (self.total + self.hop // 2) // self.hop) - made)

    def _take(self, count: int) -> Floats:
        if count <= 0:
            return self.pending[:0]
        block = self.pending[: (count - 1) * self.hop + self.span]
        self.pending, self.made = self.pending[count * self.hop :], self.made + count
        return block


def cut_frames(blocks: Iterable[Floats], hop: int, span: int, lead: int) -> Iterator[Floats]:
    """Cut a whole recording into blocks of whole frames.

    The last frames join those before them, so that a short clip is one block.
    """
    cutter, held = FrameCutter(hop, span, lead), np.zeros(0, np.float32)
    for block in blocks:
        if len(ready := cutter.push(held)):
            yield ready
        held = block
    if len(ready := cutter.flush(held)):
        yield ready
