"""Small likenesses of items, by which the reader of a report can judge their labels."""

import io
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ncekit.outputs.report import media

IMAGE_SIDE, WIDTH, HEIGHT, MAX_CHARACTERS = 96, 320, 128, 240
PLAYED_RATE, MAX_PLAYED = 24_000, 10
COLOURS = ("#1f63b5", "#d9730d", "#2a9d62", "#cc3d4e", "#8659c9", "#3d4450")


class Place(NamedTuple):
    """Where an item lies in its recording: between two times in seconds, or in a row."""

    start: float = 0.0
    end: float = math.inf
    row: int = 0


@dataclass(frozen=True)
class Preview:
    """Any of some text, a picture and a sound. The picture and the sound are data URLs."""

    text: str = ""
    picture: str = ""
    sound: str = ""
    caption: str = ""

    @classmethod
    def of_text(cls, text: str) -> Self:
        text = " ".join(text.split())
        return cls(text[:MAX_CHARACTERS] + "…" * (len(text) > MAX_CHARACTERS))

    @classmethod
    def of_image(cls, pixels: NDArray[Any]) -> Self:
        """Show (height, width, 3) values of any type, from their darkest to their brightest."""
        values = pixels.astype(np.float32) - min(float(pixels.min()), 0)
        most = 255 if pixels.dtype == np.uint8 else max(float(values.max()), 1e-6)
        return cls(picture=media.jpeg(Image.fromarray((255 * values / most).astype(np.uint8))))

    @classmethod
    def of_channels(cls, samples: NDArray[Any]) -> Self:
        """Draw the first few channels of (time, channels), each in a lane of its own."""
        image, samples = Image.new("RGB", (2 * WIDTH, 2 * HEIGHT), "#f4f6f9"), samples.T
        lanes = np.nan_to_num(samples[: len(COLOURS), :: 1 + samples.shape[1] // (8 * WIDTH)])
        across, tall = np.linspace(0, image.width, lanes.shape[1]), image.height / len(lanes)
        for number, values in enumerate(lanes):
            heights = (values.max() - values) / (np.ptp(values) or 1)
            points = np.stack([across, tall * (number + 0.1 + 0.8 * heights)], 1)
            ImageDraw.Draw(image).line(points.ravel().tolist(), COLOURS[number], 3)
        return cls(picture=media.jpeg(image.reduce(2)))

    @classmethod
    def of_sound(cls, samples: NDArray[Any], rate: int, band: tuple[float, float]) -> Self:
        """Draw the spectrogram of mono samples within a band, and embed them to be played.

        They are played at one loudness, and slowed if the band may hold ultrasound.
        """
        import soundfile

        slowing, file = media.slowing_for(band), io.BytesIO()
        played = media.audible(samples[: MAX_PLAYED * rate // slowing], rate / slowing, PLAYED_RATE)
        soundfile.write(file, np.pad(played, PLAYED_RATE // 10), PLAYED_RATE, format="MP3")
        picture = media.jpeg(media.spectrogram(samples, rate, band, WIDTH, HEIGHT))
        caption = f"{band[0] / 1000:.3g} to {band[1] / 1000:.3g} kHz"
        caption += f", played {slowing} times slower" * (slowing > 1)
        return cls(picture=picture, sound=media.data_url("audio/mpeg", file), caption=caption)
