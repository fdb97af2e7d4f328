"""The command for the cache."""

from typing import Annotated

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.cli.flags import Json


def cache(
    *,
    clear: Annotated[
        bool, Parameter(help="Remove what it holds. It is made again if needed.")
    ] = False,
    json: Json = False,
) -> None:
    """Show the cache's place and size, or clear it."""
    from ncekit.data import kept

    if clear:
        for file in kept.sizes():
            file.unlink(missing_ok=True)
    place, size = kept.place(), sum(kept.sizes().values())
    summary = f"{place} holds {size / 1e6:,.0f} MB, and at most {kept.MAX_BYTES / 1e6:,.0f}."
    out.show_summary(summary, {"path": str(place), "bytes": size, "limit": kept.MAX_BYTES}, json)
