"""A pretrained network, and all that must be known to feed it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ncekit.data.options import MAX_RATE, MAX_SIZE, MIN_RATE, MIN_SIZE
from ncekit.data.recordings import Floats
from ncekit.errors import InputError
from ncekit.outputs.folder import Arrays

if TYPE_CHECKING:
    from torch import nn

Batch = TypeVar("Batch")
Result = TypeVar("Result")
Count = Annotated[int, Meta(ge=0, le=1 << 24)]
Length = Annotated[int, Meta(ge=1, le=1 << 24)]
Side = Annotated[int, Meta(ge=MIN_SIZE, le=MAX_SIZE)]
Pooling = Literal["mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens"]
Activation = Literal["Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid"]
TOKENIZER = "tokenizer"


class SoundInput(Struct, tag="audio", frozen=True):
    """The network takes samples, (batch, time). Lengths but `hop` are in frames."""

    rate: Annotated[int, Meta(ge=MIN_RATE, le=MAX_RATE)]
    hop: Length
    """The samples in a frame."""
    window: Length
    """The most that one call gives features for."""
    margins: tuple[Count, Count] = (0, 0)
    """What it also hears before and after those."""
    padding: Literal["none", "margins", "window"] = "none"
    """What silence fills, where the recording has ended."""
    overhang: Count = 0
    """The samples that the last frame needs beyond its hop."""
    standardise: bool = False
    peak: Annotated[float, Meta(gt=0)] | None = None
    """The peak that each window is scaled to, once its mean is removed."""
    averages_bands: bool = False
    """Whether states of (batch, time, bands, width) are averaged over the bands."""


class ImageInput(Struct, tag="image", frozen=True):
    """The network takes (batch, 3, size, size), less `mean` and over `std`, where white was 1."""

    size: Side
    small_size: Side
    """The side for images that are much smaller than `size`."""
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[float, float, float] = (1, 1, 1)
    class_token: bool = False
    """Whether the last layer's first token stands for the image."""
    pooled_output: bool = False
    """Whether the last layer is the model's pooled output, where it has one."""


class TextInput(Struct, tag="text", frozen=True):
    """The network takes tokens' numbers and their mask, each (batch, tokens)."""

    limit: Length
    pooling: Pooling | Annotated[tuple[Pooling, ...], Meta(min_length=1)] = "mean"
    unit_length: bool = False
    lower_case: bool = False
    prompt: str = ""
    """What goes before every line."""
    pools_prompt: bool = True
    activations: tuple[Activation, ...] = ()
    """Of the dense layers that follow the last layer's pooling."""
    max_width: Length | None = None


Input = SoundInput | ImageInput | TextInput


@dataclass(frozen=True)
class ModelCard:
    name: str
    """The SOURCE that it was opened as, without the folders of a path."""
    revision: str
    """Its commit on the hub, or the SHA-256 digest of a local model."""
    input: Input
    config: dict[str, Any] | None
    """The configuration for `transformers`, or None for an ONNX graph."""
    widths: tuple[Length, ...] = ()
    """Of every layer. Layer 0 is the input of the first block, or a graph's first output."""
    layers: tuple[Count, ...] = ()
    """The layers in use."""
    tried: tuple[Count, ...] = ()
    """The layers that a probe computes in one pass, to choose from."""
    hidden_units: bool = False
    """Whether a layer in use stands for the hidden units of the block that gives it."""
    slowing: Length = 1
    """How many times the rate of `input` is the model's own, so that it hears sound slowed."""
    int8: bool = False
    """Whether a processor computes its dense layers in 8-bit integers."""


@dataclass(frozen=True, eq=False)
class PretrainedNetwork:
    """Weights, which are made ready to run only when some features aren't in the cache."""

    card: ModelCard
    tensors: Arrays
    device: str = "cpu"

    def __call__(self, values: NDArray[Any], mask: NDArray[Any] | None = None) -> list[Floats]:
        """Map a batch to the states of each layer in use. Only text has a mask."""
        raise NotImplementedError

    @property
    def module(self) -> "nn.Module":
        """The same in PyTorch."""
        raise InputError(f"{self.card.name} is a graph, and has no PyTorch module.")

    @property
    def takes_padding(self) -> bool:
        """Whether lines of several lengths may share a batch."""
        return True

    @property
    def gains_from_int8(self) -> bool:
        return False

    @property
    def workers(self) -> int:
        """How many batches it runs at once."""
        return 1

    def map(self, work: Callable[[Batch], Result], batches: Sequence[Batch]) -> list[Result]:
        """Do some work that calls the network, for each batch."""
        if min(self.workers, len(batches)) < 2:
            return [work(batch) for batch in batches]
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(self.workers) as pool:
            return list(pool.map(work, batches))

    def needs(self, tensor: str, layer: int) -> bool:
        """Whether a tensor with this name takes part in computing the layer."""
        return True

    def trial(self) -> list[Floats]:
        """Return states of the right shapes for a small input, or refuse a network that fails."""
        return self(*self._trial_batch())

    def _trial_batch(self) -> list[NDArray[Any]]:
        """Make a small input, having checked that a folder could hold its form."""
        form = self.card.input
        try:
            msgspec.convert(msgspec.to_builtins(form), type(form))
        except msgspec.ValidationError as error:
            raise InputError(
                f"{self.card.name}: its input is past ncekit's limits ({error}). "
                "Check any --source-rate and --source-window, or choose another model."
            ) from error
        if isinstance(form, SoundInput):
            frames = form.window if form.padding == "window" else min(form.window, 10)
            return [np.zeros((1, frames * form.hop + form.overhang), np.float32)]
        if isinstance(form, ImageInput):
            return [np.zeros((1, 3, form.small_size, form.small_size), np.float32)]
        return [np.full((1, 4), 5), np.ones((1, 4), np.int64)]

    def in_int8(self) -> Self:
        """Return the network with its dense layers in int8, if that makes it faster."""
        return replace(self, card=replace(self.card, int8=True)) if self.gains_from_int8 else self

    def at(self, *layers: int) -> Self:
        """Return the network that gives these layers, without the weights beyond them."""
        if (deepest := max(layers)) >= (count := len(self.card.widths)):
            known = "only layer 0" if count == 1 else f"layers 0 to {count - 1}"
            raise InputError(f"{self.card.name}: has {known}, and no {deepest}. Change --layer.")
        tensors = {name: x for name, x in self.tensors.items() if self.needs(name, deepest)}
        return replace(self, card=replace(self.card, layers=layers), tensors=tensors)

    def __getstate__(self) -> dict[str, Any]:
        return {x.name: getattr(self, x.name) for x in fields(self)}


def bytes_as_array(content: bytes) -> NDArray[np.uint8]:
    """Hold a file's bytes as an array, so that they are stored and checked with the weights."""
    return np.frombuffer(content, np.uint8)
