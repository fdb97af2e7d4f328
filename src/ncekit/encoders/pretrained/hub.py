"""`hf:NAME`: a model of `transformers`, from the hub or a folder. None of its code is run."""

import hashlib
import json
import math
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ncekit.data import fingerprints
from ncekit.data.recordings import Floats
from ncekit.encoders.pretrained import inputs
from ncekit.encoders.pretrained.architectures import (
    Architecture,
    UnusualWeightsError,
    architecture_of,
)
from ncekit.encoders.pretrained.conventions import (
    UNUSED,
    block_number,
    explaining,
    unsuitable,
    without_code_or_paths,
)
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
    bytes_as_array,
)
from ncekit.encoders.pretrained.preparation import WHISPER_HOP, WHISPER_RATE
from ncekit.errors import InputError
from ncekit.outputs.folder import Arrays
from ncekit.processes import threads

if TYPE_CHECKING:
    from torch import nn

CONFIG = ("config.json",)
WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
TEXT_FILES = (
    *(*VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json"),
    *inputs.SENTENCE_FILES,
)
# Whisper never met speech that starts or stops dead, so it gets silence on both sides.
WHISPER_MARGINS, WAVEFORM_MARGINS, WINDOW_SECONDS = (10, 30), (25, 25), 10
SMALL_SIDE = 0.75
"""Of a model's usual side. Thumbnails then take 60% of the time, for a few points of accuracy."""
INT8_WIDTH = 128
"""In a narrower model, rounding takes as long as it saves."""
_COMPILING = threading.Lock()


class HubNetwork(PretrainedNetwork):
    """Its tensors keep their names from the hub, which every version of `transformers` reads.

    On a processor the usual architectures run as graphs. All else runs in PyTorch.
    """

    def needs(self, tensor: str, layer: int) -> bool:
        block = block_number(tensor)
        return block is None or block < layer or layer == len(self.card.widths) - 1

    @cached_property
    def module(self) -> "nn.Module":
        from ncekit.encoders.pretrained.modules import build

        return build(self)

    @property
    def takes_padding(self) -> bool:
        return self._usual is None

    @property
    def gains_from_int8(self) -> bool:
        return self._usual is not None and self._usual.width >= INT8_WIDTH

    @property
    def workers(self) -> int:
        """A graph runs a batch on each core, so that preparing and pooling are shared out too."""
        return threads() if self._usual else 1

    def __call__(self, values: NDArray[Any], mask: NDArray[Any] | None = None) -> list[Floats]:
        if (usual := self._usual) is None:
            from ncekit.encoders.pretrained.modules import run

            return run(self.module, self.device, values, mask)
        with _COMPILING:
            compiled = self._compiled
        return compiled(usual.prepare(usual.weights(self.tensors), values))

    def trial(self) -> list[Floats]:
        if (usual := self._usual) is None:
            return super().trial()
        widths = usual.write(usual.weights(self.tensors), self.card).widths.values()
        return [np.zeros((1, 1, width), np.float32) for width in widths]

    @cached_property
    def _usual(self) -> Architecture | None:
        """Its architecture, if it runs as a graph."""
        if self.device == "cpu" and (usual := architecture_of(self.card.config or {})):
            with suppress(UnusualWeightsError):
                usual.prepare(weights := usual.weights(self.tensors), self._trial_batch()[0])
                usual.write(weights, replace(self.card, int8=False))
                return usual
        return None

    @cached_property
    def _compiled(self) -> Callable[[Floats], list[Floats]]:
        assert self._usual
        return self._usual.write(self._usual.weights(self.tensors), self.card).compile()


def open_model(name: str, device: str) -> HubNetwork:
    """Open a folder, or download a model. An unsuitable one is refused before its weights come."""
    source, is_local = f"hf:{name}", Path(name).expanduser().is_dir()
    home = Path(name).expanduser() if is_local else fetch(name, CONFIG)
    settings = _read_settings(source, home)
    if usual := architecture_of(settings):
        config, takes = SimpleNamespace(**settings), usual.TAKES
    else:
        from ncekit.encoders.pretrained.modules import describe

        config, takes = describe(source, settings)
    if takes not in ("input_ids", "pixel_values") and not _takes_samples(config):
        raise unsuitable(source, f"ncekit can't prepare the input of {config.model_type}")
    if not is_local and _fetch_weights(name, takes) != home:
        return open_model(name, device)  # The hub has a newer revision than the cache had.
    if not (files := sorted(file for x in WEIGHTS for file in home.glob(x))):
        raise _lacks_safetensors(name, is_local)
    with explaining(source):
        tensors = inputs.read_weights(files, _is_used)
        form: Input
        if takes == "input_ids":
            tokenizer, longest = _read_tokenizer(source, home)
            positions = getattr(config, "max_position_embeddings", 514) - 2
            form, dense = inputs.of_text(source, home, min(positions, longest))
            tensors |= dense | {TOKENIZER: bytes_as_array(tokenizer)}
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


def _is_used(tensor: str) -> bool:
    return not UNUSED.search(tensor) or "pooler.layernorm" in tensor


def _read_tokenizer(source: str, home: Path) -> tuple[bytes, int]:
    """Return the tokenizer that `transformers` would make, and the most tokens that it allows."""
    # With no files, the library would make a tokenizer to which every word is unknown.
    if not any((home / file).is_file() for file in VOCABULARIES):
        raise unsuitable(source, "it has no tokenizer.json")
    if found := inputs.plain_tokenizer(home):
        return found
    from ncekit.encoders.pretrained.modules import make_tokenizer

    return make_tokenizer(source, home)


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


def _takes_samples(config: Any) -> bool:
    return config.model_type == "whisper" or hasattr(config, "conv_stride")


def _sound_input(home: Path, config: Any) -> SoundInput:
    if config.model_type == "whisper":
        rate, hop = WHISPER_RATE, WHISPER_HOP
        room = config.max_source_positions - sum(WHISPER_MARGINS)
        window = min(WINDOW_SECONDS * rate // hop, room)
        return SoundInput(rate, hop, window, WHISPER_MARGINS, "margins")
    given = inputs.of_sound(home)
    rate, hop, span = round(given.sampling_rate or 16_000), math.prod(config.conv_stride), 1
    for kernel, stride in zip(config.conv_kernel[::-1], config.conv_stride[::-1], strict=True):
        span = (span - 1) * stride + kernel
    window, standardise = min(WINDOW_SECONDS * rate // hop, 1000), given.do_normalize is not False
    return SoundInput(rate, hop, window, WAVEFORM_MARGINS, "none", max(span - hop, 0), standardise)


def _image_input(source: str, home: Path, config: Any, tensors: Arrays) -> ImageInput:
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
