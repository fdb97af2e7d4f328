"""Items in full size and with their context, for someone who is to label them."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ncekit.outputs.report import media

IMAGE_SIDE, THUMBNAIL, WIDTH, HEIGHT = 900, 256, 900, 320
FFT_SECONDS = 0.02
"""About the longest window of a spectrogram, in the time in which it is played."""
PLAYED_RATES, MAX_PLAYED = (8000, 48_000), 30
MAX_CHANNELS, MAX_POINTS, MAX_CONTEXT = 12, 1000, 300


@dataclass(frozen=True)
class Channel:
    name: str
    values: list[float]
    """Evenly spaced in time. A long stretch has the lowest and highest of each part in turn."""


@dataclass(frozen=True)
class View:
    """A picture, a spectrogram with its sound, channels to plot, or text. Media are data URLs."""

    start: float | None = None
    end: float | None = None
    """The seconds that are shown."""
    picture: str = ""
    sound: str = ""
    band: tuple[float, float] | None = None
    slowing: int = 1
    channels: list[Channel] = field(default_factory=list)
    text: str = ""
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    note: str = ""

    @classmethod
    def of_text(cls, lines: Sequence[str], number: int) -> Self:
        """Show one of these lines, between the others."""
        brief = [x[:MAX_CONTEXT] + "…" * (len(x) > MAX_CONTEXT) for x in lines]
        return cls(text=lines[number], before=brief[:number], after=brief[number + 1 :])

    @classmethod
    def of_image(cls, image: Image.Image) -> Self:
        if max(image.size) > THUMBNAIL:
            return cls(picture=media.jpeg(image, 90))
        image.save(file := io.BytesIO(), "PNG")  # It will be enlarged, and JPEG's blocks with it.
        return cls(picture=media.data_url("image/png", file))

    @classmethod
    def of_channels(
        cls, start: float, end: float, names: Sequence[str], samples: NDArray[Any]
    ) -> Self:
        """`samples` are (time, channels)."""
        samples = samples[:, :MAX_CHANNELS]
        if len(samples) > 2 * MAX_POINTS:
            edges = np.linspace(0, len(samples), MAX_POINTS, endpoint=False).astype(int)
            extremes = [x.reduceat(samples, edges) for x in (np.minimum, np.maximum)]
            samples = np.stack(extremes, 1).reshape(2 * MAX_POINTS, -1)
        channels = [Channel(*x) for x in zip(names, samples.T.tolist(), strict=False)]
        more = len(names) > MAX_CHANNELS
        note = f"The first {MAX_CHANNELS} of {len(names):,} channels" * more
        return cls(start, end, channels=channels, note=note)

    @classmethod
    def of_sound(
        cls, start: float, end: float, samples: NDArray[Any], rate: int, band: tuple[float, float]
    ) -> Self:
        """`samples` are mono, and `band` is in Hz."""
        import soundfile

        slowing = media.slowing_for(band := (band[0], min(band[1], rate / 2)))
        heard = rate / slowing
        longest = 2 ** round(math.log2(max(64, FFT_SECONDS * heard)))
        picture = media.jpeg(media.spectrogram(samples, rate, band, WIDTH, HEIGHT, longest))
        played_rate = int(np.clip(round(heard), *PLAYED_RATES))
        played = media.audible(samples[: int(MAX_PLAYED * heard) + 1], heard, played_rate)
        soundfile.write(file := io.BytesIO(), played, played_rate, "PCM_16", format="WAV")
        note = f"Only the first {MAX_PLAYED / slowing:g} s are played"
        sound, is_cut = media.data_url("audio/wav", file), len(samples) > MAX_PLAYED * heard + 1
        return cls(start, end, picture, sound, band, slowing, note=note * is_cut)
