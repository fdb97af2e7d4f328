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
    from ncekit.encoders import store
    from ncekit.outputs.records import cache_folder

    if clear:
        for file in store.sizes():
            file.unlink(missing_ok=True)
    place, size = cache_folder(), sum(store.sizes().values())
    summary = f"{place} holds {size / 1e6:,.0f} MB, and at most {store.MAX_BYTES / 1e6:,.0f}."
    out.show_summary(summary, {"path": str(place), "bytes": size, "limit": store.MAX_BYTES}, json)
