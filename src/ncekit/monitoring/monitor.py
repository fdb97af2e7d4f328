"""The `Monitor` type, and the network whose predictions every monitor checks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ncekit.data.frames import Block
from ncekit.data.recordings import Recording, Skips
from ncekit.data.sequence_modality import SequenceModality
from ncekit.encoders.sequences import Runner
from ncekit.losses.engine.products import exp_, linear
from ncekit.training.task import Tensors


class Monitor(ABC):
    """What a model knows about normal data, by which it scores new data.

    A frame's or a row's surprise is −log of the share of normal data that is at least as unusual.
    """

    forecaster: "Forecaster"

    @abstractmethod
    def weights(self) -> Tensors:
        """Return its tensors, under the names that a model folder gives them."""


@dataclass(frozen=True)
class Forecaster:
    """A trained network that encodes each frame as a latent, and predicts it from a context."""

    modality: SequenceModality
    window: int
    """The frames in one of its training examples."""
    ahead: int
    """The frames from a context to the latent that it predicts, which shares no input with it."""
    context_width: int
    latent_width: int
    device: torch.device
    predict: Callable[[Tensor], Tensor]
    """From contexts (frames, context_width) to the latents that they expect."""
    blocks: Callable[[Sequence[Recording], Skips], Iterator[Block]]
    """Reads recordings as rows that hold a standardised frame, its context and its latent."""
    begin: Callable[[], Runner]
    """Begins an unbroken run, which turns the frames that it is pushed to the same rows."""

    @property
    def widths(self) -> list[int]:
        """Of the three parts of a row."""
        return [self.modality.channels, self.context_width, self.latent_width]

    def split(self, rows: Tensor) -> Sequence[Tensor]:
        """Cut rows into their standardised frames, contexts and latents."""
        return rows.split_with_sizes(self.widths, 1)


class PredictionRun:
    """Follows the contexts of one unbroken run, and tells what was predicted for each frame."""

    def __init__(self, forecaster: Forecaster) -> None:
        self._predict, self._ahead = forecaster.predict, forecaster.ahead
        self._recent: Tensor | None = None

    def push(self, contexts: Tensor) -> Tensor:
        """Return (frames, latent_width). The first context stands in for any before it."""
        earlier = contexts[:1].expand(self._ahead, -1) if self._recent is None else self._recent
        known, self._recent = torch.cat([earlier, contexts]).split([len(contexts), self._ahead])
        return self._predict(known)


def prediction_error(predicted: Tensor, latents: Tensor, noise: Tensor) -> Tensor:
    """Return how far the `noise` latents outscore each true one, on a scale that tames outliers."""
    scores = linear(predicted, noise)
    highest = scores.amax(1)
    log_sums = exp_(scores.sub_(highest[:, None])).sum(1).log() + highest
    return (log_sums - (predicted * latents).sum(1)).asinh()
