"""Each method's objective and defaults, by the kind of its model folder."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ncekit.errors import InputError
from ncekit.nn.images import objectives

HORIZON, QUEUE = 5, 1024


@dataclass(frozen=True)
class Method:
    title: str
    objective: type[objectives.ImageObjective]
    batch_size: int
    temperature: float
    options: Callable[[Any, int], dict[str, Any]] = lambda *_: {}
    """From the settings and the number of images, the objective's own arguments."""


def _rows(settings: Any, _: int) -> dict[str, Any]:
    if (horizon := settings.horizon or HORIZON) not in range(objectives.NEAREST_ROW, HORIZON + 1):
        raise InputError(f"For images, --horizon counts rows of patches, from 2 to {HORIZON}.")
    return {"horizon": int(horizon)}


def _queue(settings: Any, images: int) -> dict[str, Any]:
    """In a longer queue, most queries would meet their own image as a negative."""
    keys = settings.num_noise or min(QUEUE, 1 + images // 4)
    return {"keys": int(keys), "momentum": float(settings.momentum)}


METHODS = {
    "image-cpc": Method("CPC on a grid", objectives.GridObjective, 32, 0.1, _rows),
    "simclr": Method("SimCLR", objectives.SimCLRObjective, 128, 0.2),
    "moco": Method("MoCo", objectives.MoCoObjective, 128, 0.2, _queue),
    "deep-infomax": Method("Deep InfoMax", objectives.InfoMaxObjective, 128, 0.2),
}
