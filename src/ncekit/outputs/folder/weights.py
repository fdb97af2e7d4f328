"""A model's weights, as NumPy arrays, so that only what runs a PyTorch module loads PyTorch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Arrays = dict[str, NDArray[Any]]
Weights: TypeAlias = "Mapping[str, NDArray[Any] | Tensor]"
"""What a network gives to be stored: arrays, or tensors on any device."""


def as_arrays(weights: Weights) -> Arrays:
    """Return contiguous arrays. NumPy has no bfloat16, so that is widened, which loses nothing."""
    return {name: np.asarray(_as_array(x), order="C") for name, x in weights.items()}


def encode_weights(weights: Weights, metadata: dict[str, str] | None = None) -> bytes:
    """Return the content of a safetensors file."""
    return safetensors.numpy.save(as_arrays(weights), metadata)


def decode_weights(content: bytes) -> Arrays:
    """Return the arrays in a safetensors file."""
    try:
        return safetensors.numpy.load(content)
    except KeyError:  # It has a type of number that NumPy lacks.
        from safetensors.torch import load

        return as_arrays(load(content))


def _as_array(values: Any) -> Any:
    if isinstance(values, np.ndarray | np.generic):
        return values
    try:
        return values.numpy(force=True)
    except TypeError:
        return values.float().numpy(force=True)
