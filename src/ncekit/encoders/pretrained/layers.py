"""Modules that take the states of some layers from a model of `transformers`."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BLOCKS = r"(?!.*embed\w*\.layers)(?:.*?\.)??(?:layers?|blocks?|stages|h)"
"""The name of a model's list of blocks. The layers that embed positions aren't blocks."""


def block_number(tensor: str) -> int | None:
    """Return the number of the block that a tensor with this name belongs to, if any."""
    found = re.match(rf"{BLOCKS}\.(\d+)\.", tensor)
    return int(found[1]) if found else None


class Layers(nn.Module):
    """Runs a model only as far as the deepest of `layers`, and returns the states of each.

    They are numbered as the model's `hidden_states` are, and −1 is the last. Without `layers`, it
    returns all. If `pooled`, the last is the model's pooled output, where it has one.
    """

    def __init__(self, model: nn.Module, layers: Sequence[int], pooled: bool) -> None:
        super().__init__()
        self.model = model
        self.depth = len(self.blocks)
        self.layers = [self.depth if n < 0 else n for n in layers or range(self.depth + 1)]
        # A dense layer there is a classifier's, and is seldom trained.
        pooler = (x for name, x in model.named_modules() if name.startswith("pooler"))
        self.pooled = pooled and not any(isinstance(x, nn.Linear) for x in pooler)
        del self.blocks[max(self.layers) + 1 :]

    @property
    def blocks(self) -> nn.ModuleList:
        lists = (x for name, x in self.model.named_modules() if re.fullmatch(BLOCKS, name))
        return next((x for x in lists if isinstance(x, nn.ModuleList)), nn.ModuleList())

    def forward(self, values: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        states = {}

        def keep(layer: int, _: nn.Module, inputs: Any, named: dict[str, Any]) -> None:
            states[layer] = inputs[0] if inputs else next(iter(named.values()))
            if layer == max(self.layers):
                raise _DeepEnoughError

        with ExitStack() as hooks, suppress(_DeepEnoughError):
            for layer, block in enumerate(self.blocks):
                if layer in self.layers:
                    hook = partial(keep, layer)
                    hooks.enter_context(block.register_forward_pre_hook(hook, with_kwargs=True))
            output = self.model(values, **{} if mask is None else {"attention_mask": mask})
            pooled = getattr(output, "pooler_output", None) if self.pooled else None
            states[self.depth] = output[0] if pooled is None else pooled.flatten(1)
        return [states[layer].float() for layer in self.layers]


class _DeepEnoughError(Exception):
    pass


class UnpaddedWhisper(nn.Module):
    """Whisper's encoder, from samples of any length up to its 30 s.

    The library pads all sound to 30 s. This cuts the table of positions to the sound instead.
    """

    RATE, HOP, FFT, STRIDE = 16_000, 320, 400, 160

    def __init__(self, encoder: Any) -> None:
        from transformers import WhisperFeatureExtractor

        super().__init__()
        self.encoder = encoder
        filters = WhisperFeatureExtractor(encoder.config.num_mel_bins).mel_filters
        self.filters = nn.Buffer(torch.from_numpy(filters).float().T)
        self.taper = nn.Buffer(torch.hann_window(self.FFT))

    def forward(self, samples: Tensor) -> tuple[Tensor]:
        with torch.autocast(samples.device.type, enabled=False):
            bins = torch.stft(
                samples, self.FFT, self.STRIDE, window=self.taper, return_complex=True
            )
            power = bins.real.square() + bins.imag.square()
            mel = (self.filters @ power[..., :-1]).clamp(min=1e-10).log10()
            mel = (mel.maximum(mel.amax((1, 2), keepdim=True) - 8) + 4) / 4
        encoder = self.encoder
        states = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel)))).transpose(1, 2)
        states = (states + encoder.embed_positions.weight[: states.shape[1]]).contiguous()
        for block in encoder.layers:
            states = block(states, None)
        return (encoder.layer_norm(states),)
