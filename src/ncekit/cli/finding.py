"""The commands that find things to label, and the page to label them in."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from ncekit.cli.features import AS_FOUND, LABELS
from ncekit.cli.flags import (
    Data,
    DataReading,
    Device,
    Json,
    Overwrite,
    Pretrained,
    Source,
    Strict,
    Table,
)
from ncekit.cli.output import counted, print_json, say
from ncekit.data.units import PerItem
from ncekit.encoders.settings import NO_OPTIONS

Count = Annotated[int, Parameter(name=["-n", "--n"], help="How many to give.")]
Target = Annotated[
    str | None,
    Parameter(help="The column of labels. Default: label, or else the only one that it can be."),
]
Per = Annotated[
    PerItem | None,
    Parameter(help="What gets a label. Default: as in the labels, or windows for long recordings."),
]
Window = Annotated[
    float | None, Parameter(help="Seconds in a window. Default: as in the labels, or 1 for sound.")
]
SHOWN = 5


def search(
    source: Source,
    data: Data,
    /,
    *,
    like: str,
    output: Table,
    start: float | None = None,
    end: float | None = None,
    part: str | None = None,
    n: Count = 20,
    per: PerItem | None = None,
    pretrained: Pretrained = NO_OPTIONS,
    reading: DataReading = AS_FOUND,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Find the items, or stretches of long recordings, most like an example.

    Parameters
    ----------
    like
        The example's file. For text, it may be the words themselves.
    start
        Where the example begins in its recording, in seconds.
    end
        Where it ends.
    part
        The example's recording or row, in a file that holds many.
    per
        Whether hits are whole items or windows. Default: windows, unless the example is as long.
    """
    import ncekit

    found = ncekit.search(
        source,
        data,
        like,
        start=start,
        end=end,
        part=part,
        n=n,
        per=per,
        output=output,
        **vars(pretrained),
        **vars(reading),
        device=device,
        strict=strict,
        overwrite=overwrite,
    )
    if json:
        print_json(_without_table(found))
        return
    for hit in found.table.slice(0, SHOWN).to_pylist():
        say(_describe(hit), f"  {hit['similarity']:6.3f}  ")
    hits, searched = counted(len(found.table), "hit"), counted(found.recordings, "input")
    say(f"Wrote {hits} from {searched} to {output}.{_skipped(found.skipped)}")


def suggest(
    source: Source,
    data: Data,
    /,
    *,
    output: Table,
    labels: Annotated[Path | None, Parameter(help=f"The labels so far. {LABELS}")] = None,
    n: Count = 10,
    append: bool = False,
    target: Target = None,
    per: Per = None,
    window: Window = None,
    pretrained: Pretrained = NO_OPTIONS,
    reading: DataReading = AS_FOUND,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Choose what to label next, and write it as a table to fill in.

    Parameters
    ----------
    append
        Add the rows to the output, and take the labels so far from it.
    """
    import ncekit

    found = ncekit.suggest(
        source,
        data,
        labels,
        n=n,
        output=output,
        append=append,
        target=target,
        per=per,
        window=window,
        **vars(pretrained),
        **vars(reading),
        device=device,
        strict=strict,
        overwrite=overwrite,
    )
    if json:
        print_json(_without_table(found))
        return
    known = f", given {counted(found.labelled, 'label')}" * bool(found.labelled)
    chosen = f"{len(found.table):,} of {counted(found.items, 'item')}"
    say(f"Suggested {chosen}{known}, in {output}.{_skipped(found.skipped)}")
    say("Fill in their labels. For the next round, repeat this command with --append.")


def review(
    source: Source,
    data: Data,
    /,
    *,
    labels: Path,
    port: int = 0,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    target: Target = None,
    per: Per = None,
    window: Window = None,
    pretrained: Pretrained = NO_OPTIONS,
    reading: DataReading = AS_FOUND,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: bool = False,
) -> None:
    """Label your data in a page in your browser, while a classifier learns from you.

    Parameters
    ----------
    labels
        The .csv or .tsv table that gets your labels. It needn't exist yet.
    port
        The port to listen on, for this computer alone. Default: any free one.
    output
        The folder for the page's Save classifier. Default: beside the labels, and named for them.
    overwrite
        Let the page replace a model in that folder without asking.
    """
    import ncekit

    def announce(address: str) -> None:
        say(f"Labels go to {labels}. Open this address in your browser, and stop with Ctrl-C:")
        say(lead=address)

    ncekit.review(
        source,
        data,
        labels,
        port=port,
        output=output,
        target=target,
        per=per,
        window=window,
        **vars(pretrained),
        **vars(reading),
        device=device,
        strict=strict,
        overwrite=overwrite,
        on_ready=announce,
    )


def _without_table(result: Any) -> dict[str, Any]:
    return {"rows": len(result.table)} | {x: y for x, y in vars(result).items() if x != "table"}


def _describe(hit: dict[str, Any]) -> str:
    parts = [f"{name} {hit[name]}" for name in ("recording", "row") if name in hit]
    if "start" in hit:
        parts.append(f"{hit['start']:g} to {hit['end']:g} s")
    return ", ".join([hit["path"], *parts]) + (f": {hit['text'][:60]}" if "text" in hit else "")


def _skipped(skipped: list[str]) -> str:
    return f" Skipped {counted(len(skipped), 'file')}." if skipped else ""
