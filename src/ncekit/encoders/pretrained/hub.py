"""`hf:NAME`: a model of `transformers`, from the hub or a folder. None of its code is run."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.data import fingerprints
from ncekit.encoders.pretrained import inputs
from ncekit.encoders.pretrained.download import fetch, safetensors_revision
from ncekit.encoders.pretrained.inputs import PROCESSORS
from ncekit.encoders.pretrained.network import (
    TOKENIZER,
    ImageInput,
    Input,
    ModelCard,
    PretrainedNetwork,
    SoundInput,
    TextInput,
    bytes_as_tensor,
)
from ncekit.errors import InputError
from ncekit.outputs import folder
from ncekit.precision import has_bfloat16
from ncekit.training.hardware import seeded

BLOCKS = r"(?!.*embed\w*\.layers)(?:.*?\.)??(?:layers?|blocks?|stages|h)"
"""The name of a model's list of blocks. The layers that embed positions aren't blocks."""
CONFIG = ("config.json",)
WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
TEXT_FILES = (
    *(*VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json"),
    *inputs.SENTENCE_FILES,
)
UNUSED = re.compile(r"(?:^|\.)(decoder|text_model|pooler|lm_head|proj_out|masked_spec_embed)\b")
"""Parts that have no say in an encoder's states."""
CODE = re.compile("^_|implementation|auto_map|custom_|quantization")
"""Entries of a configuration that could name code to fetch and run."""
# Whisper never met speech that starts or stops dead, so it gets silence on both sides.
WHISPER_MARGINS, WAVEFORM_MARGINS, WINDOW_SECONDS = (10, 30), (25, 25), 10
MAX_PARAMETERS = folder.MAX_BYTES[folder.WEIGHTS] // 4
"""What a classifier's folder can hold."""
SMALL_SIDE = 0.75
"""Of a model's usual side. Thumbnails then take 60% of the time, for a few points of accuracy."""


class HubNetwork(PretrainedNetwork):
    """Its tensors keep their names from the hub, which every version of `transformers` reads."""

    def needs(self, tensor: str, layer: int) -> bool:
        block = block_number(tensor)
        return block is None or block < layer or layer == len(self.card.widths) - 1

    def build(self) -> nn.Module:
        card = self.card
        with _library(card.name) as transformers:
            config = _config(transformers, card.config or {})
            model, loaded = transformers.MODEL_MAPPING[type(config)].from_pretrained(
                None,
                config=config,
                state_dict={name: x for name, x in self.tensors.items() if name != TOKENIZER},
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # They are refused below, in plainer words.
            )
        if loaded["mismatched_keys"]:
            raise unsuitable(card.name, "its weights don't fit its config.json")
        deepest = max(card.layers, default=(last := len(card.widths) - 1))
        for name in sorted(loaded["missing_keys"]):
            if self.needs(name, deepest) and not UNUSED.search(name):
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
        return layers.to(self.device).eval().requires_grad_(False)

    def __call__(self, *batch: Tensor) -> list[Tensor]:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=has_bfloat16(self.device)):
            return super().__call__(*batch)


def open_model(name: str, device: torch.device) -> HubNetwork:
    """Open a folder, or download a model. An unsuitable one is refused before its weights come."""
    source, is_local = f"hf:{name}", Path(name).expanduser().is_dir()
    home = Path(name).expanduser() if is_local else fetch(name, CONFIG)
    settings = _read_settings(source, home)
    with _library(source) as transformers:
        config = _config(transformers, settings)
        takes = transformers.MODEL_MAPPING[type(config)].main_input_name
        if hasattr(config, "vision_config") and config.model_type in ("clip", "siglip"):
            config, takes = config.vision_config, "pixel_values"
        if takes not in ("input_ids", "pixel_values") and not _takes_samples(config):
            raise unsuitable(source, f"ncekit can't prepare the input of {config.model_type}")
        if not is_local and _fetch_weights(name, takes) != home:
            return open_model(name, device)  # The hub has a newer revision than the cache had.
        if not (files := sorted(file for x in WEIGHTS for file in home.glob(x))):
            raise _lacks_safetensors(name, is_local)
        tensors = {
            key: x
            for file in files
            for key, x in safetensors.torch.load_file(file).items()
            if not UNUSED.search(key) or "pooler.layernorm" in key
        }
        form: Input
        if takes == "input_ids":
            # With no files, the library would make a tokenizer to which every word is unknown.
            if not any((home / file).is_file() for file in VOCABULARIES):
                raise unsuitable(source, "it has no tokenizer.json")
            tokenizer = transformers.AutoTokenizer.from_pretrained(home, trust_remote_code=False)
            positions = getattr(config, "max_position_embeddings", 514) - 2
            form, dense = inputs.of_text(source, home, min(positions, tokenizer.model_max_length))
            tensors |= dense | {
                TOKENIZER: bytes_as_tensor(tokenizer.backend_tokenizer.to_str().encode())
            }
        elif takes == "pixel_values":
            form = _image_input(source, home, config, tensors)
        else:
            form = _sound_input(home, config)
        revision = _digest(home, files) if is_local else home.name
        network = HubNetwork(ModelCard(source, revision, form, settings), tensors, device)
        widths = inputs.widths(network, network.trial())
    card = replace(network.card, widths=widths, tried=_worth_trying(len(widths) - 1, form))
    card = replace(card, name=f"hf:{home.resolve().name}") if is_local else card
    return replace(network, card=card).at(len(widths) - 1)


def _read_settings(source: str, home: Path) -> dict[str, Any]:
    """Read config.json, without what a card must not hold, and with any masking turned off."""
    settings: dict[str, Any] = without_code_or_paths(inputs.read_json(home / "config.json"))
    if "pretrained_cfg" in settings or settings.get("model_type") == "timm_wrapper":
        raise InputError(
            f"{source}: is a model of timm, which ncekit doesn't run. Make it with num_classes=0, "
            "save it with torch.onnx.export, and give that as onnx:FILE."
        )
    if not settings.get("model_type"):
        raise unsuitable(source, "it has no config.json that names a model of transformers")
    return settings | {"mask_ratio": 0.0} if settings["model_type"] == "vit_mae" else settings


def without_code_or_paths(settings: Any) -> Any:
    """Leave out of a configuration all that could name code to run, or someone's folders."""
    if isinstance(settings, list):
        return list(map(without_code_or_paths, settings))
    if isinstance(settings, dict):
        return {
            name: without_code_or_paths(x) for name, x in settings.items() if not CODE.search(name)
        }
    is_path = isinstance(settings, str) and (path := PureWindowsPath(settings)).root
    return path.name if is_path else settings


def _fetch_weights(name: str, takes: str) -> Path:
    """Get the weights, and the files that say how to prepare this kind of input."""
    if takes == "input_ids":
        patterns = [*CONFIG, *WEIGHTS, *TEXT_FILES]
        return fetch(name, patterns, [WEIGHTS, VOCABULARIES], inputs.SENTENCE_MARKERS)
    if takes == "input_features":  # Whisper's input is always the same.
        return fetch(name, [*CONFIG, *WEIGHTS], [WEIGHTS])
    return fetch(name, [*CONFIG, *WEIGHTS, *PROCESSORS], [WEIGHTS, PROCESSORS])


def _lacks_safetensors(name: str, is_local: bool) -> InputError:
    remedy = "If you trust it, load it in transformers, and give the folder from save_pretrained."
    if not is_local and (revision := safetensors_revision(name)):
        remedy = f"The hub has converted it: give hf:{name.partition('@')[0]}@{revision}"
    return InputError(f"hf:{name}: has no model.safetensors, and a pickle could run code. {remedy}")


def unsuitable(source: str, cause: str) -> InputError:
    return InputError(
        f"{source}: can't serve as an encoder: {cause}. Choose one such as hf:openai/whisper-tiny, "
        "hf:facebook/dinov2-small or hf:sentence-transformers/all-MiniLM-L6-v2, or use onnx:FILE."
    )


@contextmanager
def _library(source: str) -> Iterator[Any]:
    """Give `transformers`, silenced within the block, and put its many errors in one line."""
    import transformers
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, named: bar(*args, **named | {"disable": True}))
    try:
        with seeded(0):  # Making a model draws weights, and the caller's seed mustn't move.
            yield transformers
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise unsuitable(source, f"{cause or type(error).__name__:.160}") from error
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


def _takes_samples(config: Any) -> bool:
    return config.model_type == "whisper" or hasattr(config, "conv_stride")


def _sound_input(home: Path, config: Any) -> SoundInput:
    if config.model_type == "whisper":
        rate, hop = UnpaddedWhisper.RATE, UnpaddedWhisper.HOP
        room = config.max_source_positions - sum(WHISPER_MARGINS)
        window = min(WINDOW_SECONDS * rate // hop, room)
        return SoundInput(rate, hop, window, WHISPER_MARGINS, "margins")
    given = inputs.of_sound(home)
    rate, hop, span = round(given.sampling_rate or 16_000), math.prod(config.conv_stride), 1
    for kernel, stride in zip(config.conv_kernel[::-1], config.conv_stride[::-1], strict=True):
        span = (span - 1) * stride + kernel
    window, standardise = min(WINDOW_SECONDS * rate // hop, 1000), given.do_normalize is not False
    return SoundInput(rate, hop, window, WAVEFORM_MARGINS, "none", max(span - hop, 0), standardise)


def _image_input(source: str, home: Path, config: Any, tensors: dict[str, Tensor]) -> ImageInput:
    if not inputs.has_processor(home):
        raise InputError(
            f"{source}: can't serve without a {PROCESSORS[0]} to say how it scales colours. "
            "Give a folder that also holds its image processor, from save_pretrained."
        )
    size, mean, std = inputs.of_images(home, getattr(config, "image_size", 224))
    # Convolutions take any size, as does a transformer whose positions were made for another.
    is_flexible = getattr(config, "image_size", None) != size
    step = getattr(config, "patch_size", 32)
    small = max(16, step * round(SMALL_SIDE * size / step)) if is_flexible else size
    has_token = any(re.search("cls_token|class_embedding", name) for name in tensors)
    return ImageInput(size, small, mean, std, has_token, pooled_output=True)


def _worth_trying(depth: int, form: Input) -> tuple[int, ...]:
    """List up to five layers, with the one that is usually best first."""
    quarters = [math.ceil(depth * quarter / 4) for quarter in (4, 3, 2, 1)]
    if isinstance(form, TextInput):  # The last is shaped to its training task, and transfers worse.
        quarters = [max(depth - 1, min(depth, 1)), depth, quarters[2]]
    return tuple(dict.fromkeys(quarters + [0] * isinstance(form, SoundInput)))


def _digest(home: Path, weights: list[Path]) -> str:
    files = [*weights, *(file for x in TEXT_FILES for file in sorted(home.glob(x)))]
    return hashlib.sha256(json.dumps([*map(fingerprints.of_file, files)]).encode()).hexdigest()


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


def block_number(tensor: str) -> int | None:
    """Return the number of the block that a tensor with this name belongs to, if any."""
    found = re.match(rf"{BLOCKS}\.(\d+)\.", tensor)
    return int(found[1]) if found else None
