"""How to prepare a model's input and pool its tokens, as the files beside its weights say."""

import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from ncekit.data.recordings import Floats
from ncekit.encoders.pretrained.network import (
    Activation,
    ImageInput,
    Pooling,
    PretrainedNetwork,
    TextInput,
)
from ncekit.errors import InputError
from ncekit.outputs.folder import Arrays, as_arrays
from ncekit.training.task import prefixed

Colour = tuple[float, float, float]
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
SENTENCE_MARKERS = ("modules.json", "config_sentence_transformers.json")
"""The files that tell a sentence encoder from a plain transformer."""
SENTENCE_FILES = (
    *(*SENTENCE_MARKERS, "sentence_bert_config.json", "*_Pooling/config.json"),
    *("*_Dense/config.json", "*_Dense/model.safetensors"),
)
STEPS = re.compile("(Transformer )?(Pooling )?(Dense )*(Normalize )?")
FLAGS: dict[str, Pooling] = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
"""Older files have a flag for each pooling. Several are joined in this order."""
DENSE = "sentence_dense"
E5_PROMPT = "query: "
E5 = re.compile(r"hf:intfloat/(multilingual-)?e5-(small|base|large)(-v2)?(@|$)")
"""These models were trained with a prompt that their files don't name."""
WHOLE_TOKENIZERS = ("PreTrainedTokenizerFast", "TokenizersBackend")
BERT_TOKENIZERS = ("BertTokenizer", "BertTokenizerFast")


class SoundSettings(msgspec.Struct):
    sampling_rate: float | None = None
    do_normalize: bool | None = None
    target_peak: float | None = None


class _ImageSettings(msgspec.Struct):
    size: int | dict[str, int | None] | None = None
    crop_size: int | dict[str, int | None] | None = None
    do_center_crop: bool | None = False
    do_rescale: bool | None = True
    rescale_factor: float = 1 / 255
    do_normalize: bool | None = True
    image_mean: Colour | float = 0.0
    image_std: Colour | float = 1.0


def read_json(file: Path, kind: Any = dict[str, Any], absent: bytes = b"{}") -> Any:
    """Return a file's content as this `kind`. `absent` is the content of a file that is missing."""
    try:
        return msgspec.convert(json.loads(file.read_bytes() if file.is_file() else absent), kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: can't be used ({error}). Correct it.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: isn't whole JSON. Copy the model again.") from error


def read_weights(files: Sequence[Path], is_wanted: Callable[[str], bool] = bool) -> Arrays:
    """Read safetensors files. It takes PyTorch to widen bfloat16, which NumPy lacks."""
    weights = Arrays()
    for file in files:
        with safe_open(file, "numpy") as opened:
            names = list(filter(is_wanted, opened.keys()))
            is_narrow = any(opened.get_slice(x).get_dtype() == "BF16" for x in names)
        with safe_open(file, "torch" if is_narrow else "numpy") as opened:
            weights |= as_arrays({name: opened.get_tensor(name) for name in names})
    return weights


def plain_tokenizer(home: Path) -> tuple[bytes, int] | None:
    """Return tokenizer.json and its limit, if `transformers` would take that file as it is."""
    settings, file = read_json(home / "tokenizer_config.json"), home / "tokenizer.json"
    if not file.is_file() or (kind := settings.get("tokenizer_class")) is None:
        return None
    if kind not in WHOLE_TOKENIZERS:
        asked = {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        }
        if kind not in BERT_TOKENIZERS or read_json(file).get("normalizer") != asked:
            return None
    return file.read_bytes(), int(settings.get("model_max_length") or 1 << 24)


def of_sound(home: Path) -> SoundSettings:
    given = _read_processor(home, SoundSettings, "feature_extractor", "audio_processor")
    return cast(SoundSettings, given)


def has_processor(home: Path) -> bool:
    return any((home / name).is_file() for name in PROCESSORS)


def of_images(home: Path, size: int) -> tuple[int, Colour, Colour]:
    """Return the side of an image, or else `size`, and each colour's mean and deviation."""
    given = _read_processor(home, _ImageSettings, "image_processor")
    side = (given.do_center_crop and given.crop_size) or given.size or size
    side = min(filter(None, side.values()), default=size) if isinstance(side, dict) else side
    scaling = (given.image_mean, given.image_std) if given.do_normalize else (0.0, 1.0)
    white = 255 * (given.rescale_factor if given.do_rescale else 1)
    colours = ((x, x, x) if isinstance(x, float) else x for x in scaling)
    mean, std = ((red / white, green / white, blue / white) for red, green, blue in colours)
    return side, mean, std


def of_text(source: str, home: Path, limit: int) -> tuple[TextInput, Arrays]:
    """Return a text model's form and its dense layers' weights. By default, tokens are averaged."""
    modules = read_json(home / "modules.json", list[dict[str, Any]], b"[]")
    steps = [(str(x.get("type")).rpartition(".")[2], str(x.get("path", ""))) for x in modules]
    if not STEPS.fullmatch(names := "".join(f"{x} " for x, _ in steps if x != "Dropout")):
        raise _unsuitable(source, f"ncekit lacks some of its steps, {', '.join(names.split())}")
    tensors, activations = Arrays(), []
    for number, folder in enumerate(home / path for step, path in steps if step == "Dense"):
        dense = read_json(folder / "config.json")
        if dense.get("use_residual") or not (folder / "model.safetensors").is_file():
            raise _unsuitable(source, f"{folder.name} isn't a plain layer in a model.safetensors")
        weights = read_weights([folder / "model.safetensors"])
        tensors |= prefixed(f"{DENSE}.{number}", {x: y.astype("f4") for x, y in weights.items()})
        activations.append(str(dense.get("activation_function", "Tanh")).rpartition(".")[2])
    file = home / (dict(steps).get("Pooling") or "1_Pooling") / "config.json"
    if "Pooling" in names and not file.is_file():
        raise _unsuitable(source, f"it lacks {file.parent.name}/config.json")
    pooler = read_json(file)
    flagged = [x for flag, x in FLAGS.items() if pooler.get(f"pooling_mode_{flag}")]
    network = read_json(home / "sentence_bert_config.json")
    whole = read_json(home / "config_sentence_transformers.json")
    prompt = (whole.get("prompts") or {}).get(whole.get("default_prompt_name"))
    form = {
        "limit": network.get("max_seq_length") or limit,
        "pooling": pooler.get("pooling_mode") or flagged or "mean",
        "unit_length": "Normalize" in names,
        "lower_case": bool(network.get("do_lower_case")),
        "prompt": prompt or (E5_PROMPT if E5.match(source) else ""),
        "pools_prompt": pooler.get("include_prompt", True),
        "activations": activations,
        "max_width": whole.get("truncate_dim"),
    }
    try:
        return msgspec.convert(form, TextInput), tensors
    except msgspec.ValidationError as error:
        raise _unsuitable(source, f"its settings can't be followed ({error})") from error


def pool_tokens(
    form: TextInput, tensors: Arrays, states: Floats, mask: NDArray[Any], is_last: bool
) -> Floats:
    """Map one layer's states (batch, tokens, width) to (batch, width).

    `mask` has the tokens that count. Only the last layer goes through the dense layers.
    """
    if states.ndim == 2:
        return states
    states = states[:, : mask.shape[1]]  # Some models pad the tokens further.
    poolings = [form.pooling] if isinstance(form.pooling, str) else form.pooling
    vectors = np.hstack([_pool(pooling, states, mask) for pooling in poolings])
    for number, activation in enumerate(form.activations if is_last else ()):
        name = f"{DENSE}.{number}.linear"
        vectors = vectors @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)
        vectors = _activate(activation, vectors)
    return vectors


def finish_lines(form: TextInput, vectors: Floats) -> Floats:
    """Scale and cut the vectors of whole lines."""
    if form.unit_length:
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return vectors[:, : form.max_width]


def widths(network: PretrainedNetwork, layers: list[Floats]) -> tuple[int, ...]:
    """Return the width of each layer's features, given the states of all.

    States are (batch, width) or (batch, positions, width). An image's may also be
    (batch, width, rows, columns), and a sound's (batch, time, bands, width).
    """
    if isinstance(form := network.card.input, TextInput):
        layers = [
            pool_tokens(form, network.tensors, x, np.ones(x.shape[:2]), n == len(layers) - 1)
            for n, x in enumerate(layers)
        ]
        return tuple(finish_lines(form, x).shape[1] for x in layers)
    return tuple(x.shape[1 if x.ndim == 4 and isinstance(form, ImageInput) else -1] for x in layers)


def _read_processor(home: Path, kind: Any, *sections: str) -> Any:
    """Read the first of these sections that processor_config.json has, or else the older file."""
    older, newer = (home / name for name in PROCESSORS)
    given = read_json(newer, msgspec.defstruct("File", [(x, kind | None, None) for x in sections]))
    return next(filter(None, msgspec.structs.astuple(given)), None) or read_json(older, kind)


def _pool(pooling: Pooling, states: Floats, mask: NDArray[Any]) -> Floats:
    rows, places = np.arange(len(states)), mask * np.arange(1, mask.shape[1] + 1)
    match pooling:
        case "cls":
            return np.asarray(states[rows, mask.argmax(1)])
        case "lasttoken":
            return np.asarray(states[rows, places.argmax(1)])
        case "max":
            return np.asarray(np.where(mask[..., None], states, -np.inf).max(1))
    weights = (places if pooling == "weightedmean" else mask).astype(np.float32)
    total = weights.sum(1, keepdims=True).clip(1)
    divisor = np.sqrt(total) if pooling == "mean_sqrt_len_tokens" else total
    return np.asarray(np.einsum("btw,bt->bw", states, weights) / divisor)


def _activate(activation: Activation, x: Floats) -> Any:
    match activation:
        case "Identity":
            return x
        case "Tanh":
            return np.tanh(x)
        case "ReLU":
            return x.clip(0)
        case "GELU":
            return x * (1 + np.vectorize(math.erf, "f")(x / math.sqrt(2))) / 2
    sigmoid = (1 + np.tanh(x / 2)) / 2
    return x * sigmoid if activation == "SiLU" else sigmoid


def _unsuitable(source: str, cause: str) -> InputError:
    return InputError(
        f"{source}: can't give its own vectors of sentences: {cause}. Choose another model or, "
        "to pool its tokens alone, give a copy of its folder without modules.json."
    )
