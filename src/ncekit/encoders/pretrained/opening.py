"""Opening `hf:NAME` or `onnx:FILE` as the encoder for the kind of data that it takes."""

from dataclasses import replace

from ncekit.encoders.pretrained.encoder import PretrainedEncoder
from ncekit.encoders.pretrained.hub import open_model
from ncekit.encoders.pretrained.images import PretrainedImages
from ncekit.encoders.pretrained.network import ImageInput, Network, SoundInput, TextInput
from ncekit.encoders.pretrained.onnx import open_graph
from ncekit.encoders.pretrained.sound import PretrainedSound
from ncekit.encoders.pretrained.text import PretrainedText
from ncekit.encoders.settings import SourceOptions
from ncekit.errors import InputError
from ncekit.training.hardware import choose_device

ENCODERS: dict[type, type[PretrainedEncoder]] = {
    SoundInput: PretrainedSound,
    ImageInput: PretrainedImages,
    TextInput: PretrainedText,
}


def open_pretrained(name: str, device: str, options: SourceOptions) -> PretrainedEncoder:
    """Open a model at the layer that was asked for, or else at its last."""
    scheme, _, place = name.partition(":")
    if not place:
        raise InputError(f"{name} names nothing. Give hf:NAME or onnx:FILE.")
    network: Network
    if scheme == "onnx":
        network = open_graph(place, options.source_rate, options.source_window, options.layer)
    else:
        network = open_model(place, choose_device(device))
    choices = network.card.tried if options.layer is None else (options.layer,)
    network = network if options.layer is None else network.at(options.layer)
    return replace(ENCODERS[type(network.card.input)].of(network, []), choices=choices)
