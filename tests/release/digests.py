"""Results as small JSON, and the differences between two of them."""

import hashlib
import json
from pathlib import Path, PurePath

import numpy as np

SHOWN, PROJECTIONS = 6, 3


def digest(value):
    """Plain JSON for a job's result. A long array gives its type, shape and a few sums."""
    if isinstance(value, dict):
        return {str(key): digest(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [digest(item) for item in value]
    if hasattr(value, "numpy"):
        return digest(value.detach().numpy())
    if isinstance(value, np.ndarray):
        kind = "str" if value.dtype.kind == "U" else value.dtype.name
        return {"array": f"{kind}{list(value.shape)}", "values": summarise(value)}
    if isinstance(value, np.generic):
        return digest(value.item())
    if isinstance(value, float):
        return float(f"{value:.6g}") if np.isfinite(value) else str(value)
    return value.as_posix() if isinstance(value, PurePath) else value


def summarise(array):
    flat = array.ravel()
    if len(flat) <= SHOWN:
        return digest(flat.tolist())
    if array.dtype.kind not in "fiu":
        text = "\n".join(map(str, flat)).replace("\\", "/")
        return [str(flat[0]), hashlib.sha256(text.encode()).hexdigest()[:8]]
    # Each sum is of the size of a usual value, and changes if any value does, or their order.
    weights = np.random.default_rng(0).normal(size=(PROJECTIONS, len(flat))) / np.sqrt(len(flat))
    finite = np.isfinite(flat)
    return digest([*(weights @ np.where(finite, flat, 0)), int((~finite).sum())])


def differences(then, now, tolerance, place=""):
    """Yield each place where `now` lacks what `then` had. New keys are no difference, and
    nor are the columns `p_CLASS` after the old ones.

    `tolerance` is relative for numbers above 1. Whole numbers and text must be equal.
    """
    if isinstance(then, dict) and isinstance(now, dict):
        for key, item in then.items():
            if key in now:
                yield from differences(item, now[key], tolerance, f"{place}/{key}")
            else:
                yield f"{place}/{key} is gone"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, tolerance, f"{place}/{number}")
    elif type(then) is float and type(now) is float:
        if abs(now - then) > tolerance * max(1, abs(then)):
            yield f"{place} was {then}, and is {now}"
    elif place.endswith("/order") and now.startswith(f"{then} p_"):
        return
    elif then != now or type(then) is not type(now):
        yield f"{place} was {then!r}, and is {now!r}"


def recorded(name):
    """What `record.py` wrote down of the release."""
    return json.loads((Path(__file__).parent / f"{name}.json").read_text(encoding="utf-8"))
