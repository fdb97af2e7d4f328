"""The `inspect` command's twin."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ncekit.data import audio, stretches, tables
from ncekit.data.annotations.reading import count_marks
from ncekit.data.images import sources as images
from ncekit.data.labels import Labels, Request, Rows
from ncekit.data.recordings import NothingReadError, Skips, list_files, paths_in, shown
from ncekit.data.series import sources as series
from ncekit.data.text import sources as text
from ncekit.errors import InputError
from ncekit.files import PathLike
from ncekit.inspection.findings import FileFindings, Inspection, LabelFindings
from ncekit.inspection.readers import Inspector
from ncekit.modalities import kinds
from ncekit.settings.cpc import Kind
from ncekit.settings.rules import check, check_fields
from ncekit.settings.series import SeriesSettings
from ncekit.settings.tables import TableOptions

SUFFIXES = {
    "audio": audio.SUFFIXES,
    "series": series.VOTES,
    "image": images.SUFFIXES,
    "text": text.SUFFIXES,
}
RESERVED = {"path", "text", "recording", "split", ""}
MAX_TARGETS = 8


def inspect(
    data: PathLike | Sequence[PathLike],
    labels: PathLike | None = None,
    target: str | None = None,
    *,
    kind: Kind | None = None,
    recordings: PathLike | None = None,
    **settings: Any,
) -> Inspection:
    """Show what ncekit sees in files and folders, without training.

    It reads with the same code as every other command, and so gives the same warnings. A file that
    can't be read is listed with the cause, and is never an error.

    Args:
        data: Files, or folders to search recursively.
        labels: Anything that `probe` takes as labels.
        target: The column of labels. Default: `label`, or else each column that may be one.
        kind: Read all the data as "audio", "series", "image" or "text". Default: inferred.
        recordings: The folder of the recordings that the labels name. Default: near the labels.
        settings: Those of `CPC` that say how to read: `columns`, `ignore`, `time`, `time_unit`,
            `date_order`, `recording`, `encoding`, `header_row` and `sheet`.
    """
    check("kind", kind, Kind | None)
    check_fields(reading := SeriesSettings(**settings), SeriesSettings)
    if (paths := paths_in(data)) is None:
        raise InputError("inspect takes files and folders. Give their paths.")
    if not (files := list_files(paths)):
        raise InputError(f"{paths[0]}: holds no files. Check the path.")
    options = TableOptions.of(reading)
    found = Inspection(kind or kinds.kind_of(paths, SUFFIXES, options))
    inspector = Inspector(found, reading, skips := Skips(strict=False, batched=True))
    for name, own in _by_kind(files, {*map(Path, paths)}, found, kind, options).items():
        with suppress(NothingReadError):
            getattr(inspector, f"read_{name}")(own)
    if labels is not None:
        home = None if recordings is None else Path(recordings)
        if found.kind in kinds.WRITTEN and Path(labels) not in map(Path, paths):
            options = options.for_named()
        for name in [target] if target else _targets(Path(labels), options):
            rows = inspector.read_labels(
                Path(labels), Request(name, None, options=options, recordings=home)
            )
            found.labels.append(_label_findings(name, rows, found))
    found.skipped, found.causes = skips.paths, skips.causes
    return found


def _by_kind(
    files: list[Path],
    named: set[Path],
    found: Inspection,
    forced: str | None,
    options: TableOptions,
) -> dict[str, list[Path]]:
    """Sort the files by kind. Labels among them, and files of no kind, go straight to `found`."""
    groups = defaultdict(list)
    for file in files:
        kind = kinds.kind_of_file(file, SUFFIXES, options)
        if kind in kinds.WRITTEN and (rows := _labels_in(file, found.kind, options)) is not None:
            found.files.append(FileFindings(shown(file), "labels", rows))
        elif forced and (file in named or (kind in kinds.WRITTEN and forced in kinds.WRITTEN)):
            groups[forced].append(file)
        elif kind or file in named:
            groups[kind or found.kind].append(file)
        else:
            found.others.append(shown(file))
    return groups


def _labels_in(file: Path, kind: str, options: TableOptions) -> int | None:
    """How many rows or marks it has, if it lists files or marks sound, and so is no data itself."""
    with suppress(InputError):
        if (
            kind == "audio"
            and (count := count_marks(file, Request("label", options=options))) is not None
        ):
            return count
        if kinds.has_column(file, "path", options):
            return len(tables.read_quietly(file, "path", options))
    return None


def _targets(labels: Path, options: TableOptions) -> list[str]:
    """`label`, unless it is a table that lacks it and has other columns of labels."""
    with suppress(InputError):
        table = tables.read_quietly(labels, ("path", "text"), options)
        taken = RESERVED | {*map(tables.cells.key, stretches.TimeColumns.among(table.header).names)}
        if not table.has("label"):
            free = [x for x in table.header if tables.cells.key(x) not in taken]
            return [x for x in free if any(table.text(x))][:MAX_TARGETS] or ["label"]
    return ["label"]


def _label_findings(target: str, rows: Rows, found: Inspection) -> LabelFindings:
    unlabelled = None
    if isinstance(rows, Labels):
        data = {Path(x.path).resolve() for x in found.files if x.kind == found.kind}
        unlabelled = len(data - {x.resolve() for x in rows.files})
    if rows.regression:
        span = float(rows.values.min()), float(rows.values.max())
        return LabelFindings(target, len(rows.values), None, span, unlabelled)
    classes = dict(Counter(rows.values.astype(str).tolist()).most_common())
    return LabelFindings(target, len(rows.values), classes, None, unlabelled)
