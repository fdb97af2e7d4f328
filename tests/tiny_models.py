"""Tiny pretrained sources: random models of `transformers`, and ONNX graphs."""

import json
import re
import string
import warnings
from functools import cache
from pathlib import Path

import onnx
import torch
import transformers
from texts import TOPICS

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
BLOCKS = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
BERT = BLOCKS | {"intermediate_size": 8, "initializer_range": 0.3}
WORDS = sorted({*re.findall(r"\w+", str(list(TOPICS.values()))), "the", "near", "."})
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *string.ascii_lowercase]
TEXT = {"vocab_size": len(TOKENS), "max_position_embeddings": 18}
WAVEFORM = {
    "conv_dim": (4, 4),
    "conv_kernel": (10, 8),
    "conv_stride": (8, 5),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
PATCHES = {"image_size": 32, "patch_size": 8}
# Each class, with a head where the hub's usual models have one, and its configuration.
MODELS = {
    "bert": ("BertModel", BERT | TEXT),
    "gpt2": ("GPT2LMHeadModel", BLOCKS | TEXT | {"bos_token_id": 2, "eos_token_id": 3}),
    "t5": ("T5Model", BLOCKS | {"vocab_size": len(TOKENS), "d_kv": 4, "d_ff": 8}),
    "whisper": (
        "WhisperForConditionalGeneration",
        {"d_model": 8, "num_mel_bins": 80, "max_source_positions": 100, "init_std": 0.3}
        | {"vocab_size": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        | {"decoder_start_token_id": 1, "max_target_positions": 4, "begin_suppress_tokens": None}
        | {
            f"{part}_{name}": size
            for part in ("encoder", "decoder")
            for name, size in {"layers": 3, "attention_heads": 2, "ffn_dim": 8}.items()
        },
    ),
    "wav2vec2": ("Wav2Vec2ForCTC", BERT | WAVEFORM),
    "hubert": ("HubertModel", BERT | WAVEFORM | {"do_stable_layer_norm": True}),
    "vit": ("ViTForImageClassification", BERT | PATCHES),
    "dinov2": ("Dinov2Model", BERT | PATCHES | {"image_size": 64, "mlp_ratio": 1}),
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 4, "hidden_sizes": [8, 12, 16], "depths": [1, 2, 1]},
    ),
    "clip": ("CLIPModel", {"vision_config": BERT | PATCHES, "text_config": BERT | TEXT}),
    "siglip": ("SiglipModel", {"vision_config": BERT | PATCHES, "text_config": BERT | TEXT}),
    "beit": ("BeitForImageClassification", BERT | PATCHES),
    "vit-mae": ("ViTMAEModel", BERT | PATCHES),
    "data2vec": ("Data2VecAudioModel", BERT | WAVEFORM | {"conv_pos_kernel_size": 3}),
    "t5-encoder": ("T5EncoderModel", BLOCKS | {"vocab_size": len(TOKENS), "d_kv": 4, "d_ff": 8}),
}


def write_model(folder, kind):
    """Save one of `MODELS`, with the files that say how to feed it."""
    name, settings = MODELS[kind]
    architecture = getattr(transformers, name)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = architecture(architecture.config_class(**settings))
        for name, weight in model.named_parameters():
            if re.search("(pooler.|post_)layernorm", name):  # Or leaving them out wouldn't show.
                weight.data.normal_()
        model.save_pretrained(folder)
    if kind in ("bert", "gpt2", "t5", "t5-encoder"):
        transformers.BertTokenizer({x: n for n, x in enumerate(TOKENS)}).save_pretrained(folder)
    elif kind == "whisper":
        write_json(folder / "preprocessor_config.json", chunk_length=2)
    elif "conv_dim" not in settings:
        write_json(folder / "preprocessor_config.json", size=32, image_mean=MEAN, image_std=STD)
    return folder


def write_json(file, **entries):
    """Add entries to a file, which need not exist."""
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | entries))


@torch.no_grad()
def output_of(folder, **inputs):
    """The library's own forward pass."""
    files = tuple(Path(folder, x).read_bytes() for x in ("config.json", "model.safetensors"))
    return _encoder_in(folder, files)(**inputs, output_hidden_states=True)


@cache
def _encoder_in(folder, _contents):
    model = transformers.AutoModel.from_pretrained(folder).eval()
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    return getattr(model, "vision_model", model)


def states_of(folder, **inputs):
    """Every layer's states."""
    output = output_of(folder, **inputs)
    return [*output.hidden_states[:-1], output.last_hidden_state]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def write_graph(path, function, inputs, outputs=("embedding",), **notes):
    """Write a function as a graph. In the shapes of `inputs`, a string is a size that may vary."""
    trial = [
        torch.ones([x if isinstance(x, int) else 800 for x in shape], dtype=kind)
        for name, shape in inputs.items()
        for kind in [torch.int64 if name.endswith(("ids", "mask")) else torch.float32]
    ]
    axes = {x: {n: y for n, y in enumerate(inputs[x]) if isinstance(y, str)} for x in inputs}
    names = {"input_names": list(inputs), "output_names": list(outputs), "dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Function(function), tuple(trial), path, dynamo=False, **names)
    onnx.helper.set_model_props(model := onnx.load(path), notes)
    onnx.save(model, path)
    return f"onnx:{path}"
