"""How models of `transformers` name their parts, and how an unsuitable one is refused."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PureWindowsPath
from typing import Any

from ncekit.errors import InputError

BLOCKS = r"(?!.*embed\w*\.layers)(?:.*?\.)??(?:layers?|blocks?|stages|h)"
"""The name of a model's list of blocks. The layers that embed positions aren't blocks."""
UNUSED = re.compile(r"(?:^|\.)(decoder|text_model|pooler|lm_head|proj_out|masked_spec_embed)\b")
"""Parts that have no say in an encoder's states."""
CODE = re.compile("^_|implementation|auto_map|custom_|quantization")
"""Entries of a configuration that could name code to fetch and run."""


def block_number(tensor: str) -> int | None:
    """Return the number of the block that a tensor with this name belongs to, if any."""
    found = re.match(rf"{BLOCKS}\.(\d+)\.", tensor)
    return int(found[1]) if found else None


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


def unsuitable(source: str, cause: str) -> InputError:
    return InputError(
        f"{source}: can't serve as an encoder: {cause}. Choose one such as hf:openai/whisper-tiny, "
        "hf:facebook/dinov2-small or hf:sentence-transformers/all-MiniLM-L6-v2, or use onnx:FILE."
    )


@contextmanager
def explaining(source: str) -> Iterator[None]:
    """Put any of the many errors of other people's libraries in one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise unsuitable(source, f"{cause or type(error).__name__:.160}") from error
