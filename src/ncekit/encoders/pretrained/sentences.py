"""From a line's tokens to one vector, as the files of sentence-transformers describe it."""

import re
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.encoders.pretrained.network import Pooling, TextInput
from ncekit.encoders.pretrained.preprocessing import read_json
from ncekit.errors import InputError
from ncekit.training.task import Tensors, prefixed

MARKERS = ("modules.json", "config_sentence_transformers.json")
"""The files that tell a sentence encoder from a plain transformer."""
FILES = (
    *(*MARKERS, "sentence_bert_config.json", "*_Pooling/config.json"),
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


def read(source: str, home: Path, limit: int) -> tuple[TextInput, Tensors]:
    """Return a text model's form and its dense layers' weights. By default, tokens are averaged."""
    modules = read_json(home / "modules.json", list[dict[str, Any]], b"[]")
    steps = [(str(x.get("type")).rpartition(".")[2], str(x.get("path", ""))) for x in modules]
    if not STEPS.fullmatch(names := "".join(f"{x} " for x, _ in steps if x != "Dropout")):
        raise _unsuitable(source, f"ncekit lacks some of its steps, {', '.join(names.split())}")
    tensors, activations = dict[str, Tensor](), []
    for number, folder in enumerate(home / path for step, path in steps if step == "Dense"):
        dense = read_json(folder / "config.json")
        if dense.get("use_residual") or not (folder / "model.safetensors").is_file():
            raise _unsuitable(source, f"{folder.name} isn't a plain layer in a model.safetensors")
        weights = safetensors.torch.load_file(folder / "model.safetensors")
        tensors |= prefixed(f"{DENSE}.{number}", {x: y.float() for x, y in weights.items()})
        activations.append(str(dense.get("activation_function", "Tanh")).rpartition(".")[2])
    file = home / (dict(steps).get("Pooling") or "1_Pooling") / "config.json"
    if "Pooling" in names and not file.is_file():
        raise _unsuitable(source, f"it lacks {file.parent.name}/config.json")
    pooler = read_json(file)
    flagged = [x for flag, x in FLAGS.items() if pooler.get(f"pooling_mode_{flag}")]
    network = read_json(home / "sentence_bert_config.json")
    whole = read_json(home / "config_sentence_transformers.json")
    form = {
        "limit": network.get("max_seq_length") or limit,
        "pooling": pooler.get("pooling_mode") or flagged or "mean",
        "unit_length": "Normalize" in names,
        "lower_case": bool(network.get("do_lower_case")),
        "prompt": (whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or "",
        "pools_prompt": pooler.get("include_prompt", True),
        "activations": activations,
        "max_width": whole.get("truncate_dim"),
    }
    try:
        return msgspec.convert(form, TextInput), tensors
    except msgspec.ValidationError as error:
        raise _unsuitable(source, f"its settings can't be followed ({error})") from error


def embed(form: TextInput, tensors: Tensors, states: Tensor, mask: Tensor, is_last: bool) -> Tensor:
    """Map one layer's states (batch, tokens, width) to (batch, width).

    `mask` has the tokens that count. Only the last layer goes through the dense layers.
    """
    if states.ndim == 2:
        return states
    states = states[:, : mask.shape[1]]  # Some models pad the tokens further.
    poolings = [form.pooling] if isinstance(form.pooling, str) else form.pooling
    vectors = torch.cat([_pool(pooling, states, mask) for pooling in poolings], 1)
    for number, activation in enumerate(form.activations if is_last else ()):
        name = f"{DENSE}.{number}.linear"
        vectors = F.linear(vectors, tensors[f"{name}.weight"], tensors.get(f"{name}.bias"))
        vectors = getattr(nn, activation)()(vectors)
    return vectors


def finish(form: TextInput, vectors: Tensor) -> Tensor:
    """Scale and cut the vectors of whole lines."""
    return (F.normalize(vectors) if form.unit_length else vectors)[:, : form.max_width]


def widths(form: TextInput, tensors: Tensors, layers: list[Tensor]) -> tuple[int, ...]:
    """Return the width of each layer's vectors, given the states of all."""
    last = len(layers) - 1
    masks = [torch.ones(x.shape[:2]) for x in layers]
    vectors = (embed(form, tensors, x, masks[n], n == last) for n, x in enumerate(layers))
    return tuple(finish(form, x).shape[1] for x in vectors)


def _pool(pooling: Pooling, states: Tensor, mask: Tensor) -> Tensor:
    rows, places = torch.arange(len(states)), mask * torch.arange(1, mask.shape[1] + 1)
    match pooling:
        case "cls":
            return states[rows, mask.int().argmax(1)]
        case "lasttoken":
            return states[rows, places.argmax(1)]
        case "max":
            return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
    weights = places if pooling == "weightedmean" else mask
    total = weights.sum(1, keepdim=True).clamp(min=1)
    divisor = total.sqrt() if pooling == "mean_sqrt_len_tokens" else total
    return (states * weights[..., None]).sum(1) / divisor


def _unsuitable(source: str, cause: str) -> InputError:
    return InputError(
        f"{source}: can't give its own vectors of sentences: {cause}. Choose another model or, "
        "to pool its tokens alone, give a copy of its folder without modules.json."
    )
