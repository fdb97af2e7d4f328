"""The command that shows what ncekit sees in some data."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ncekit.catalogue import MODALITIES
from ncekit.cli.flags import Data, Json
from ncekit.cli.output import counted, print_json, say
from ncekit.data.findings import FileFindings, Inspection, LabelFindings
from ncekit.data.options import ReadOptions
from ncekit.data.spelling import prose_list, short_list

NOUNS = {
    "audio": "Sound",
    "image": "Images",
    "labels": "Label files",
}
SHOWN = 12


def inspect(
    data: Data,
    /,
    *,
    labels: Path | None = None,
    target: str | None = None,
    recordings: Path | None = None,
    settings: Annotated[ReadOptions | None, Parameter(name="*")] = None,
    json: Json = False,
) -> None:
    """Show what ncekit sees in your data and labels, without training.

    Parameters
    ----------
    labels
        Anything that probe takes as labels.
    target
        The column of labels. Default: label, or else each column that may be one.
    recordings
        The folder of the recordings that the labels name. Default: near the labels.
    """
    import ncekit

    reading = vars(settings) if settings else {}
    found = ncekit.inspect(data, labels, target, recordings=recordings, **reading)
    _show(found, json)


def _show(found: Inspection, as_json: bool) -> None:
    if as_json:
        files = [
            {name: x for name, x in vars(file).items() if x is not None} for file in found.files
        ]
        print_json(asdict(found) | {"files": files})
        return
    for title, text in _lines(found):
        say(text, f"{title:<13}")


def _lines(found: Inspection) -> Iterator[tuple[str, str]]:
    kinds = sorted({x.kind for x in found.files}, key=[*MODALITIES, "labels"].index)
    for kind in kinds:
        yield from _about(kind, [x for x in found.files if x.kind == kind])
        if kind == "series" and (columns := found.columns):
            yield "  Clock", prose_list(columns.time) or "none, so rows are evenly spaced"
            yield "  Channels", f"{len(columns.channels):,}: {short_list(columns.channels, 30)}"
            if columns.recording:
                yield "  Recordings", f"one for each {prose_list(columns.recording)}"
            if columns.ignored:
                yield (
                    "  Ignored",
                    short_list([f"{x} ({why})" for x, why in columns.ignored.items()], 30),
                )
    if len(set(kinds) - {"labels"}) > 1:
        yield "Kind", f"fit takes {found.kind} from these. For another, add --kind."
    if found.others:
        yield (
            "Other files",
            f"{len(found.others):,}, of no kind that is read: {short_list(found.others)}",
        )
    pairs = [f"{copy} repeats {original}" for copy, original in found.copies.items()]
    if set(kinds) - {"text", "labels"}:
        yield "Copies", f"{len(pairs):,}: {short_list(pairs)}" if pairs else "none"
    yield (
        "Skipped",
        f"{len(found.skipped):,}: {short_list(found.skipped, SHOWN)}" if found.skipped else "none",
    )
    for labels in found.labels:
        yield "Labels", _classes(labels)


def _about(kind: str, files: list[FileFindings]) -> Iterator[tuple[str, str]]:
    from ncekit.outputs.metrics import duration

    sizes = [counted(len(files), "file")]
    if recordings := sum(x.recordings or 0 for x in files):
        sizes += [counted(recordings, "recording")] * (recordings > len(files))
    if rows := sum(x.rows or 0 for x in files):
        sizes.append(counted(rows, {"image": "image", "text": "line"}.get(kind, "row")))
    if seconds := [x.seconds for x in files if x.seconds]:
        each = f" ({duration(min(seconds))} to {duration(max(seconds))} each)"
        sizes.append(duration(sum(seconds)) + each * (min(seconds) < max(seconds)))
    yield NOUNS.get(kind, kind.capitalize()), ", ".join(sizes)
    if rates := Counter(_rate(x.rate) for x in files if x.rate):
        yield (
            "  Rate",
            short_list([x + f" ({n:,})" * (len(rates) > 1) for x, n in rates.most_common()], SHOWN),
        )
    if starts := [x.start for x in files if x.start]:
        yield "  Begins", min(starts)
    if gapped := [f"{x.gaps:,} in {x.path}" for x in files if x.gaps]:
        yield "  Gaps", short_list(gapped)


def _rate(rate: float) -> str:
    from ncekit.outputs.metrics import duration

    return (
        f"{float(f'{rate:.6g}' if rate > 1000 else f'{rate:.3g}'):,g} Hz"
        if rate > 0.99
        else f"a row every {duration(1 / rate)}"
    )


def _classes(labels: LabelFindings) -> str:
    if labels.classes is None:
        values = "numbers from {:g} to {:g}".format(*labels.range or ())
    else:
        each = [f"{name} ({count:,})" for name, count in labels.classes.items()]
        values = f"{len(each):,} class{'es' * (len(each) != 1)}: {short_list(each, 30)}"
    rest = f" No label for {counted(labels.unlabelled, 'file')}." if labels.unlabelled else ""
    return f"{labels.rows:,} of {labels.target}, with {values}.{rest}"
