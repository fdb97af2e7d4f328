"""Models of the hub as PyTorch's modules: on a GPU, to export, and where there is no graph."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.data.recordings import Floats
from ncekit.encoders.pretrained.conventions import (
    BLOCKS,
    UNUSED,
    explaining,
    unsuitable,
    without_code_or_paths,
)
from ncekit.encoders.pretrained.network import TOKENIZER, ImageInput, PretrainedNetwork
from ncekit.encoders.pretrained.preparation import WHISPER_FFT, WHISPER_HOP
from ncekit.outputs import folder
from ncekit.precision import has_bfloat16
from ncekit.training.hardware import seeded

MAX_PARAMETERS = folder.MAX_BYTES[folder.WEIGHTS] // 4
"""What a classifier's folder can hold."""


def describe(source: str, settings: dict[str, Any]) -> tuple[Any, str]:
    """Return the configuration of a model's encoder, and the name of its input."""
    with _library(source) as transformers:
        config = _config(transformers, settings)
        if hasattr(config, "vision_config") and config.model_type in ("clip", "siglip"):
            return config.vision_config, "pixel_values"
        return config, transformers.MODEL_MAPPING[type(config)].main_input_name


def make_tokenizer(source: str, home: Path) -> tuple[bytes, int]:
    """Return the content of a tokenizer.json, and the most tokens that it allows."""
    with _library(source) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(home, trust_remote_code=False)
        return tokenizer.backend_tokenizer.to_str().encode(), tokenizer.model_max_length


def build(network: PretrainedNetwork) -> nn.Module:
    """Make a module that maps a batch to a list with the states of each layer in use."""
    card = network.card
    weights = {name: _as_tensor(x) for name, x in network.tensors.items() if name != TOKENIZER}
    with _library(card.name) as transformers:
        config = _config(transformers, card.config or {})
        model, loaded = transformers.MODEL_MAPPING[type(config)].from_pretrained(
            None,
            config=config,
            state_dict=weights,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # They are refused below, in plainer words.
        )
    if loaded["mismatched_keys"]:
        raise unsuitable(card.name, "its weights don't fit its config.json")
    deepest = max(card.layers, default=(last := len(card.widths) - 1))
    for name in sorted(loaded["missing_keys"]):
        if network.needs(name, deepest) and not UNUSED.search(name):
            raise unsuitable(card.name, f"its weights lack {name}")
    # A T5 that was saved as its encoder alone is built whole, and doesn't say so.
    is_pair = config.is_encoder_decoder or type(config).is_encoder_decoder
    model = model.get_encoder() if is_pair else getattr(model, "vision_model", model)
    if config.model_type == "vit_mae" and not config.mask_ratio:
        model.embeddings.random_masking = lambda patches, *_, **__: (patches, None, None)
    model = UnpaddedWhisper(model) if config.model_type == "whisper" else model
    pooled = isinstance(card.input, ImageInput) and card.input.pooled_output
    numbers = [-1 if n == last else n for n in card.layers]
    layers = Layers(model, numbers, pooled, card.hidden_units)
    return layers.to(network.device).eval().requires_grad_(False)


@torch.inference_mode()
def run(module: nn.Module, device: str, *batch: NDArray[Any] | None) -> list[Floats]:
    """Call a module that `build` made, in bfloat16 where the device has it."""
    where = torch.device(device)
    with torch.autocast(where.type, torch.bfloat16, enabled=has_bfloat16(where)):
        layers = module(*(_as_tensor(x).to(where) for x in batch if x is not None))
    return [x.numpy(force=True) for x in layers]


def _as_tensor(values: NDArray[Any]) -> Tensor:
    return torch.from_numpy(np.require(values, requirements="W"))


@contextmanager
def _library(source: str) -> Iterator[Any]:
    """Give `transformers`, silenced within the block, and explain its errors."""
    import transformers
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, named: bar(*args, **named | {"disable": True}))
    try:
        # Making a model draws weights, and the caller's seed mustn't move.
        with explaining(source), seeded(0):
            yield transformers
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _config(transformers: Any, settings: dict[str, Any]) -> Any:
    if (kind := settings["model_type"]) not in transformers.CONFIG_MAPPING:
        raise ValueError(f"transformers lacks {kind!r}, and a model's own code is never run")
    no_decoder = {"decoder_layers": 0} if "decoder_layers" in settings else {}
    config = transformers.CONFIG_MAPPING[kind].from_dict(
        without_code_or_paths(settings) | no_decoder
    )
    with torch.device("meta"):
        count = transformers.MODEL_MAPPING[type(config)](config).num_parameters()
    if count > MAX_PARAMETERS:
        raise ValueError(f"it has {count:,} weights, and the limit is {MAX_PARAMETERS:,}")
    return config


class Layers(nn.Module):
    """Runs a model only as far as the deepest of `layers`, and returns the states of each.

    They are numbered as the model's `hidden_states` are, and −1 is the last. Without `layers`, it
    returns all. If `pooled`, the last is the model's pooled output, where it has one. With
    `hidden`, a layer is the input of the last dense layer in the block that gives it.
    """

    def __init__(self, model: nn.Module, layers: Sequence[int], pooled: bool, hidden: bool) -> None:
        super().__init__()
        self.model, self.hidden = model, hidden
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
            for layer, block in enumerate(self.blocks, self.hidden):
                if layer in self.layers:
                    taker = _last_dense(block) if self.hidden else block
                    hook = partial(keep, layer)
                    hooks.enter_context(taker.register_forward_pre_hook(hook, with_kwargs=True))
            output = self.model(values, **{} if mask is None else {"attention_mask": mask})
            pooled = getattr(output, "pooler_output", None) if self.pooled else None
            states[self.depth] = output[0] if pooled is None else pooled.flatten(1)
        return [states[layer].float() for layer in self.layers]


def _last_dense(block: nn.Module) -> nn.Module:
    return [block, *(x for x in block.modules() if isinstance(x, nn.Linear))][-1]


class _DeepEnoughError(Exception):
    pass


class UnpaddedWhisper(nn.Module):
    """Whisper's encoder, from samples of any length up to its 30 s.

    The library pads all sound to 30 s. This cuts the table of positions to the sound instead.
    """

    def __init__(self, encoder: Any) -> None:
        from transformers import WhisperFeatureExtractor

        super().__init__()
        self.encoder = encoder
        filters = WhisperFeatureExtractor(encoder.config.num_mel_bins).mel_filters
        self.filters = nn.Buffer(torch.from_numpy(filters).float().T)
        self.taper = nn.Buffer(torch.hann_window(WHISPER_FFT))

    def forward(self, samples: Tensor) -> tuple[Tensor]:
        with torch.autocast(samples.device.type, enabled=False):
            bins = torch.stft(
                samples, WHISPER_FFT, WHISPER_HOP // 2, window=self.taper, return_complex=True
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


class PooledImages(nn.Module):
    """Resizes images to `side`, and gives them to `pool` with the network and the `arrays`."""

    def __init__(
        self, network: nn.Module, side: int, pool: Callable[..., Any], arrays: folder.Arrays
    ) -> None:
        super().__init__()
        self.network, self.side, self.pool = network, side, pool
        for name, values in arrays.items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.side:
            images = F.interpolate(images, (self.side, self.side), mode="bicubic").clamp(0, 1)
        return torch.cat(self.pool(self.network, images, **self._buffers), 1)
