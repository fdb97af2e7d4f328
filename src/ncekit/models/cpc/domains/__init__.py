"""All that CPC knows about each kind of data. A new kind is a new file, and a name in `Known`."""

from typing import Any, get_args

from ncekit.data.recordings import Recording, Skips, count_files, paths_in
from ncekit.data.text import sources as text
from ncekit.data.text.sniffing import looks_like_text
from ncekit.models.cpc.domains.series import Series
from ncekit.models.cpc.domains.sound import Sound
from ncekit.settings.cpc import CPCSettings

Known = Sound | Series
KINDS: dict[str, type[Known]] = {x.__struct_config__.tag: x for x in get_args(Known)}


def meet(
    kind: str, settings: CPCSettings, data: Any, skips: Skips
) -> tuple[Known, list[Recording]]:
    """The domain that suits the data, and the data's recordings."""
    return KINDS[kind].meet(settings, data, skips)


def kind_of(settings: CPCSettings, data: Any) -> str:
    """The one that most files have, which may be text. Plain arrays are sound."""
    if settings.kind or text.is_text(data):
        return settings.kind or "text"
    if paths := paths_in(data):
        counts, voters = count_files(paths), {k: x.SUFFIXES for k, x in KINDS.items()}
        voters["text"] = text.SUFFIXES
        kind = max(voters, key=lambda kind: sum(counts[x] for x in voters[kind]))
        if kind == "audio":
            return kind
        return "text" if looks_like_text(paths, voters[kind], settings.encoding) else "series"
    tables = isinstance(data, list | tuple) and all(hasattr(item, "columns") for item in data)
    return (
        "series" if tables or hasattr(data, "columns") or getattr(data, "ndim", 0) == 3 else "audio"
    )
