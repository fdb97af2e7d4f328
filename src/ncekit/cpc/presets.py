"""The defaults of CPC that suit each kind of sequence."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import nn

from ncekit.cpc.frame_encoder import FrameEncoder
from ncekit.cpc.waveform import WaveformEncoder
from ncekit.data.frontends import LogMel
from ncekit.data.recordings import Floats
from ncekit.data.sequence_modality import SequenceModality
from ncekit.data.sound.modality import Sound
from ncekit.settings import NegativesFrom

WINDOW_FRAMES, FRAMES_AHEAD = 32, 8


def _scale_each_channel(frames: Floats) -> tuple[Floats, Floats]:
    spreads = frames.std(0)
    return frames.mean(0), np.where(spreads > 1e-3, np.maximum(spreads, 0.1), 1)


def _scale_spectra(frames: Floats) -> tuple[Floats, Floats]:
    """The bands share one unit."""
    mean = frames.mean(0)
    return mean, np.full_like(mean, max(float((frames - mean).std()), 1e-2))


def _scale_samples(frames: Floats) -> tuple[Floats, Floats]:
    zeros = np.zeros_like(frames[0])
    return zeros, np.full_like(zeros, max(float(frames.std()), 1e-6))


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A network and a way to train it. `window` and `horizon` are in seconds."""

    window: float
    horizon: float
    width: int = 384
    encoder: Callable[[int, int], nn.Module] = FrameEncoder
    """Makes the encoder, from the channels of a frame and the width of the context."""
    cell: type[nn.LSTM | nn.GRU] = nn.LSTM
    """Usually an LSTM, since oneDNN fuses it on CPUs and doesn't fuse the GRU."""
    scaling: Callable[[Floats], tuple[Floats, Floats]] = _scale_each_channel
    """From training frames, what to subtract from each channel and what to divide it by."""
    negatives_from: NegativesFrom = "mixed"
    batch_size: int = 16
    learning_rate: float = 3e-3
    dropout: float = 0.1
    weight_decay: float = 0.3
    speed_change: float = 0.0
    """The most that training changes the logarithm of a window's speed."""
    slices: int = 1
    """The moments that lie side by side in a frame."""


SOUND = {
    "fast": Preset(
        window=0.48,
        horizon=0.1,
        width=288,
        scaling=_scale_spectra,
        batch_size=32,
        dropout=0.2,
        weight_decay=0.7,
        speed_change=0.3,
        slices=LogMel.STACK,
    ),
    "paper": Preset(
        window=1.28,
        horizon=0.12,
        width=256,
        encoder=lambda _, width: WaveformEncoder(2 * width),
        cell=nn.GRU,
        scaling=_scale_samples,
        negatives_from="batch",
        batch_size=8,
        learning_rate=2e-4,
        dropout=0.0,
        weight_decay=0.0,
    ),
}


def preset_for(modality: SequenceModality) -> Preset:
    """Return sound's chosen preset, or for any other sequence one that scales with its frames."""
    if isinstance(modality, Sound):
        return SOUND[modality.preset]
    frame = modality.frame_seconds
    return Preset(window=WINDOW_FRAMES * frame, horizon=(modality.overlap + FRAMES_AHEAD) * frame)
