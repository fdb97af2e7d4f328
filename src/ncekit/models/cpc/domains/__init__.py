"""All that CPC knows about each kind of data. A new kind is a new file, and a name in `Known`."""

import os
from typing import Any, get_args

from ncekit.data.recordings import Recording, Skips, count_files
from ncekit.models.cpc.domains.series import Series
from ncekit.models.cpc.domains.sound import Sound
from ncekit.settings.cpc import CPCSettings

Known = Sound | Series
KINDS: dict[str, type[Known]] = {x.__struct_config__.tag: x for x in get_args(Known)}


def meet(settings: CPCSettings, data: Any, skips: Skips) -> tuple[Known, list[Recording]]:
    """The domain that suits the data, and the data's recordings."""
    return KINDS[settings.kind or _kind(data)].meet(settings, data, skips)


def _kind(data: Any) -> str:
    """The one that most files have. Plain arrays are sound, which asks for its rate."""
    if hasattr(data, "columns"):
        return _kind(list(data["path"])) if "path" in data.columns else "series"
    items = [data] if isinstance(data, str | os.PathLike) else data
    if getattr(items, "ndim", 1) != 1 or not hasattr(items, "__len__"):
        return "series" if getattr(items, "ndim", 0) == 3 else "audio"
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return "series" if all(hasattr(item, "columns") for item in items) else "audio"
    counts = count_files(items)
    return max(KINDS, key=lambda kind: sum(counts[x] for x in KINDS[kind].SUFFIXES))
