"""The command that counts events."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ncekit.cli.flags import Data, Device, Json, Overwrite, Reading, Resume, Strict, Table
from ncekit.cli.output import counted, print_json, say
from ncekit.data.options import DEFAULT_OPTIONS
from ncekit.data.units import By

if TYPE_CHECKING:
    from ncekit.events.counting.count import CountResult

DETECTOR = "A folder made by probe --background -o, or the classifier of label --background."


def count(
    detector: Annotated[Path, Parameter(help=DETECTOR)],
    data: Data,
    /,
    *,
    output: Table,
    by: list[By] | None = None,
    threshold: float | None = None,
    utc_offset: float | None = None,
    reading: Reading = DEFAULT_OPTIONS,
    device: Device = "auto",
    strict: Strict = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Count events by recording, folder, day or hour, corrected for misses and false alarms.

    Parameters
    ----------
    by
        What gets a row. Give it twice to combine two, such as folder and day. Default: recording.
    threshold
        The least probability of an event. Only the detector's own, the default, is corrected for.
    utc_offset
        Move the times that state their zone to a clock this many hours ahead of UTC.
    """
    import ncekit

    result = ncekit.count(
        detector,
        data,
        output,
        by=by or "recording",
        threshold=threshold,
        utc_offset=utc_offset,
        **vars(reading),
        device=device,
        strict=strict,
        resume=resume,
        overwrite=overwrite,
    )
    if json:
        print_json({name: x for name, x in vars(result).items() if name != "table"})
    elif result.recordings:
        _show(result, output)


def _show(result: CountResult, output: Path) -> None:
    from ncekit.events.counting.notes import in_hours

    width = max(len(str(x)) for x in ["class", *(x.label for x in result.totals)])
    is_corrected = any(x.estimate is not None for x in result.totals)
    titles = f"{'estimate':>11}   95% interval" if is_corrected else ""
    say(lead=f"  {'class':<{width}}{'count':>11}{titles}")
    for x in result.totals:
        row = f"  {x.label!s:<{width}}{x.count:>11,}"
        if x.estimate is not None:
            row += f"{x.estimate:>11,.0f}   {x.estimate_low:,.0f} to {x.estimate_high:,.0f}"
        say(lead=row)
    say()
    searched = f"{in_hours(result.hours)} in {counted(result.recordings, 'recording')}"
    say(searched, f"{'Searched':<10}")
    if result.skipped:
        say(f"{counted(len(result.skipped), 'file')}, in no count", f"{'Skipped':<10}")
    for note in result.notes:
        say(note, f"{'Note':<10}")
    say(f"{output}: {counted(result.rows, 'row')}", f"{'Wrote':<10}")
    say(str(result.page), f"{'Report':<10}")
