"""What a kind of data gives to CPC."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
from torch import nn

from ncekit.data.annotations import reading as annotations
from ncekit.data.feeds import Feed
from ncekit.data.frames import FrameReader
from ncekit.data.labels import Labels, Request
from ncekit.data.recordings import Floats, Numbers, Recording, Skips
from ncekit.evaluation.checks import Check
from ncekit.nn.frontends import Frontend
from ncekit.settings.cpc import CPCSettings, NegativesFrom
from ncekit.settings.tables import TableOptions

Stretch = tuple[Recording, float, float]


@dataclass(frozen=True)
class Preset:
    width: int
    window: float
    horizon: float
    negatives_from: NegativesFrom
    batch_size: int
    learning_rate: float
    cell: type[nn.LSTM | nn.GRU]
    dropout: float
    weight_decay: float
    memory: float
    """Seconds over which the context remembers what stays the same."""


class SequenceModality(msgspec.Struct, tag_field="kind", dict=True):
    """Its fields are all that a model stores about its input. It is a `FrameReader` too."""

    SUFFIXES: ClassVar[set[str]]
    """Those that vote for this kind."""
    READS: ClassVar[set[str]]
    """Those that it takes from a folder."""
    NOUN: ClassVar[str]
    CLASSIC: ClassVar[str]
    SETTINGS: ClassVar[set[str]] = set()
    """Those of CPC that only it takes."""

    if TYPE_CHECKING:

        @property
        def rate(self) -> float:
            """A field of every domain: samples a second."""

    @classmethod
    def from_data(
        cls, settings: CPCSettings, data: Any, skips: Skips
    ) -> tuple[Self, list[Recording]]:
        raise NotImplementedError

    def index(self, data: Any, skips: Skips, options: TableOptions) -> list[Recording]:
        raise NotImplementedError

    def labelled(
        self, source: Any, request: Request, skips: Skips
    ) -> tuple[Labels, list[Recording]]:
        labels = annotations.read(source, request, self.READS)
        return labels, self.index(labels.files, skips, request.options.for_named())

    @property
    def frame_seconds(self) -> float:
        return self.frontend.hop / self.rate

    @property
    def channels(self) -> int:
        raise NotImplementedError

    def runs(self, recording: Recording) -> list[tuple[float, float]]:
        return [(0.0, recording.seconds)]

    def frames(self, recording: Recording, start: float, stop: float) -> Iterator[Floats]:
        raise NotImplementedError

    @property
    def hearing(self) -> tuple[float, float]:
        """The frequencies that it uses, in Hz."""
        raise NotImplementedError

    @property
    def defaults(self) -> Preset:
        raise NotImplementedError

    @property
    def frontend(self) -> Frontend:
        raise NotImplementedError

    @property
    def overlap(self) -> int:
        """How many later frames share input with a frame."""
        return (self.frontend.span - 1) // self.frontend.hop

    def feed(self, rate: float | None) -> Feed:
        """For live input at `rate`, or else at the model's."""
        raise NotImplementedError

    def title(self) -> str:
        return str(self.__struct_config__.tag)

    def describe(self) -> dict[str, str]:
        raise NotImplementedError

    def notes(self) -> dict[str, Any]:
        """What a program that feeds an exported model must know: the rate, at least."""
        raise NotImplementedError

    def classic(self) -> FrameReader:
        """The reader of the features that one would use without any training."""
        raise NotImplementedError

    def encoder(self, width: int) -> nn.Module:
        raise NotImplementedError

    def scaling(self, frames: Floats) -> tuple[Floats, Floats]:
        """What to subtract from each of the frames' channels, and what to divide it by."""
        raise NotImplementedError

    @property
    def pace(self) -> tuple[float, int]:
        """Training plays windows faster or slower by up to e to the first number.

        The second is how many moments stand side by side in a frame.
        """
        return 0.0, 1

    def change(self, stretches: Sequence[Stretch]) -> Check:
        """Whether anything happens in the stretches."""
        raise NotImplementedError

    def is_stretched_noise(self, stretches: Sequence[Stretch]) -> bool:
        """Whether they are noise that was repeated or interpolated, which `change` lets pass."""
        return False

    def signal(self, stretch: Stretch) -> tuple[list[str], Iterator[Floats | Numbers]]:
        """For a picture: the channels' names, and blocks of (time, channels) at a steady rate."""
        raise NotImplementedError
