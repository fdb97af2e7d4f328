"""Which kind of data CPC has been given, and all that it knows about those that run in time."""

from collections.abc import Collection
from typing import Any, get_args

from ncekit.data.images import sources as images
from ncekit.data.recordings import Recording, Skips, count_files, paths_in
from ncekit.data.text import sources as text
from ncekit.data.text.sniffing import looks_like_text
from ncekit.models.cpc.domains.series import Series
from ncekit.models.cpc.domains.sound import Sound
from ncekit.settings.cpc import CPCSettings

Known = Sound | Series
KINDS: dict[str, type[Known]] = {x.__struct_config__.tag: x for x in get_args(Known)}
# A tie goes to the first: images often come each with a file of notes.
VOTERS: dict[str, Collection[str]] = {
    "audio": Sound.SUFFIXES,
    "image": images.SUFFIXES,
    "series": Series.SUFFIXES,
    "text": text.SUFFIXES,
}


def meet(
    kind: str, settings: CPCSettings, data: Any, skips: Skips
) -> tuple[Known, list[Recording]]:
    """The domain that suits the data, and the data's recordings."""
    return KINDS[kind].meet(settings, data, skips)


def kind_of(settings: CPCSettings, data: Any) -> str:
    """The one that most files have, which may be text or images. Plain arrays are sound."""
    if settings.kind or text.is_text(data):
        return settings.kind or "text"
    if images.holds_images(data):
        return "image"
    if paths := paths_in(data):
        counts = count_files(paths)
        kind = max(VOTERS, key=lambda kind: sum(counts[x] for x in VOTERS[kind]))
        if kind in ("audio", "image"):
            return kind
        return "text" if looks_like_text(paths, VOTERS[kind], settings.encoding) else "series"
    tables = isinstance(data, list | tuple) and all(hasattr(item, "columns") for item in data)
    return (
        "series" if tables or hasattr(data, "columns") or getattr(data, "ndim", 0) == 3 else "audio"
    )
