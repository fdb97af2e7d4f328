"""The commands that score new data, and raise alarms."""

from __future__ import annotations

import codecs
import json as jsons
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.cli.flags import Data, Device, Folder, Json, NewModel, Overwrite, Reading, Strict, Table
from ncekit.data.options import DEFAULT_OPTIONS, TableOptions
from ncekit.errors import InputError

if TYPE_CHECKING:
    from ncekit.cpc.model import CPC
    from ncekit.monitoring.scoring import SurpriseScores

FalseAlarms = Annotated[
    float | None,
    Parameter(
        help="For series: how many alarms a day normal data may raise, which sets the threshold. "
        "Default: one in 100,000 rows, or in five times the normal data if that is less."
    ),
]
IN_TIME = "sequences", "sound-student"
READ_BYTES, MAX_LINE = 1 << 16, 1 << 20


def score(
    model: Folder,
    data: Data,
    /,
    *,
    output: Table,
    per: Literal["frame", "row"] | None = None,
    labels: str | None = None,
    false_alarms_per_day: FalseAlarms = None,
    reading: Reading = DEFAULT_OPTIONS,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Give each row's log-density, each frame's surprise, or each line's log-probability.

    Parameters
    ----------
    per
        For series: a row for each of the model's frames (the default), or for each of the input's.
    labels
        For series: known faults to measure by, as a column of the logs or a table of stretches.
    """
    from ncekit import loading
    from ncekit.outputs import folder

    stored = folder.read(model).holding(*IN_TIME, "density", "lm")
    loaded = loading.restore(stored, device)
    if stored.inside in IN_TIME:
        scored = _reading(loaded, reading, strict).write_surprise(
            data,
            output,
            per=per or "frame",
            labels=labels,
            false_alarms_per_day=false_alarms_per_day,
            overwrite=overwrite,
        )
        _show(scored, output, json)
        return
    if per == "frame" or labels is not None or false_alarms_per_day is not None:
        raise InputError("--per, --labels and --false-alarms-per-day are for series. Drop them.")
    loaded.set_params(
        encoding=reading.encoding or (loaded.encoding if stored.inside == "density" else None),
        header_row=reading.header_row,
        sheet=reading.sheet,
        strict=strict,
    )
    if stored.inside == "lm":
        out.show_perplexity(loaded.write_scores(data, output, overwrite=overwrite), output, json)
    else:
        out.show_written(loaded._write_scores(data, output, overwrite), output, json)


def calibrate(
    model: Folder,
    data: Data,
    /,
    *,
    output: NewModel,
    rows: str | None = None,
    between: str | None = None,
    reading: Reading = DEFAULT_OPTIONS,
    device: Device = "auto",
    strict: Strict = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Adapt a model of series to newer normal data, without training.

    Parameters
    ----------
    rows
        The data rows of each log that are normal, as 0:400. They count from 0, and 400 is left out.
    between
        The times of each log that are normal, as two dates or seconds: 2024-05-01,2024-05-07.
    """
    from ncekit import loading
    from ncekit.monitoring.alarms import FEWEST_ALARMS, least_rate
    from ncekit.monitoring.series import raising_alarms
    from ncekit.outputs import folder
    from ncekit.outputs.metrics import duration

    loaded = loading.restore(folder.read(model).holding(*IN_TIME), device)
    folder.check_destination(output, overwrite, [model, *data])
    settings = loaded.get_params()
    adapted = _reading(loaded, reading, strict).calibrate(data, rows=rows, between=between)
    adapted.set_params(**settings).save(output, overwrite=overwrite)
    days = raising_alarms(adapted._monitor(), "calibrate is").days
    summary = (
        f"Wrote {output}, calibrated on {duration(86_400 * days)} of normal data. That bears out a "
        f"promise of {least_rate(days)} false alarms a day, or more. The threshold for "
        "fewer is extrapolated."
    )
    out.show_summary(
        summary, {"days": days, "fewest_false_alarms_per_day": FEWEST_ALARMS / days}, json
    )


def watch(
    model: Folder,
    /,
    *,
    false_alarms_per_day: FalseAlarms = None,
    encoding: Annotated[str | None, Parameter(help="The input's. Default: the fit's.")] = None,
    date_order: Annotated[
        Literal["day-first", "month-first", "year-first"] | None,
        Parameter(help="How to read dates such as 03/04/24. Default: as in the fit."),
    ] = None,
    device: Device = "cpu",
) -> None:
    """Read a log's rows on standard input, and print a JSON line for each alarm as it begins."""
    from ncekit import loading
    from ncekit.outputs import folder

    loaded = loading.restore(folder.read(model).holding(*IN_TIME), device)
    lines = _arriving(encoding or loaded.encoding or "utf-8")
    loaded = _reading(loaded, TableOptions(date_order=date_order), strict=False)
    try:
        for alarm in loaded.watch(lines, false_alarms_per_day=false_alarms_per_day):
            told = {name: x for name, x in asdict(alarm).items() if name not in ("path", "end")}
            print(jsons.dumps(told | {"reason": alarm.reason()}), flush=True)
    except BrokenPipeError:  # The reader has had enough, as head does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _arriving(encoding: str) -> Iterator[str]:
    """Yield all the whole lines that have come, without waiting for more."""
    try:
        decoder, rest = codecs.getincrementaldecoder(encoding)(errors="replace"), ""
    except LookupError as error:
        raise InputError(f"{encoding} is no known encoding. Give one such as cp1252.") from error
    stream: Any = sys.stdin.buffer
    while block := stream.read1(READ_BYTES):
        text = rest + decoder.decode(block)
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        rest = text[end:][:MAX_LINE]
        yield text[:end]
    yield rest


def _reading(model: CPC, options: TableOptions, strict: bool) -> CPC:
    """Read as the flags say. What they leave open is found, with the fit's as a hint."""
    given = vars(options) | {"encoding": options.encoding or model.encoding, "strict": strict}
    changed: CPC = model.set_params(**given)
    return changed


def _show(scored: SurpriseScores, path: Path, as_json: bool) -> None:
    from ncekit.monitoring.alarms import in_words
    from ncekit.monitoring.pictures import remark
    from ncekit.monitoring.scoring import worst

    out.show_written(scored, path, as_json)
    if as_json:
        return
    out.say()
    if scored.false_alarms_per_day is None:
        _list([(x, x.place()) for x in scored.stretches], "where")
        pictures = f" The pictures are in {scored.page}." * bool(scored.stretches)
        out.say(remark(scored.stretches) + pictures)
        return
    is_one = scored.recordings == 1
    _list(
        [(x, x.reason() + f", in {x.place()}" * (not is_one)) for x in worst(scored.alarms)], "why"
    )
    if scored.metric:
        _compare(scored)
    out.say(
        f"{out.counted(len(scored.alarms), 'alarm')}, above a surprise of {scored.threshold:.1f}. "
        f"Normal data should raise about {in_words(scored.false_alarms_per_day)}"
        + ", though it was too short to be sure of that" * scored.extrapolated
        + f". The pictures are in {scored.page}."
    )


def _list(stretches: list[tuple[Any, str]], title: str) -> None:
    from ncekit.outputs.metrics import duration

    if stretches:
        out.say(lead=f"  {'surprise':>8}  {'start':<20}{'lasts':<11}{title}")
        for x, words in stretches:
            start, length = x.timestamp or f"{x.start:.10g} s", duration(x.end - x.start)
            out.say(lead=f"  {x.surprise:>8.1f}  {start:<19} {length:<11}{words}")
        out.say()


def _compare(scored: SurpriseScores) -> None:
    from ncekit.monitoring.baselines import TITLES

    out.say(lead=f"  {'':<28}average precision  faults found  false alarms")
    for name, events in scored.events.items():
        value, found = (
            scored.baselines.get(name, scored.value),
            f"{events.found} of {events.faults}",
        )
        out.say(
            lead=f"  {TITLES.get(name, name):<28}{value:>17.3f}{found:>14}{events.false_alarms:>14}"
        )
    out.say(lead=f"  {'guessing':<28}{scored.chance:>17.3f}")
    out.say()
