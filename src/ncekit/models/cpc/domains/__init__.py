"""All that CPC knows about each kind of data. A new kind is a new file, and a name in `Known`."""

from typing import Any, get_args

from ncekit.data.recordings import Recording, Skips, count_files, paths_in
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
    if paths := paths_in(data):
        counts = count_files(paths)
        return max(KINDS, key=lambda kind: sum(counts[x] for x in KINDS[kind].SUFFIXES))
    tables = isinstance(data, list | tuple) and all(hasattr(item, "columns") for item in data)
    return (
        "series" if tables or hasattr(data, "columns") or getattr(data, "ndim", 0) == 3 else "audio"
    )
