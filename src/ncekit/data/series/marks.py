"""Labels that lie inside the series: a log's own column, or the classes of a `.ts` file."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ncekit.data.labels.roles import RESERVED, names_a_unit, target_columns, with_class_lists
from ncekit.data.labels.table import LabelRequest, LabelTable, labels_from_table
from ncekit.data.options import TableOptions
from ncekit.data.recordings import Ints, Recording, Skips, column_names, file_key, shown
from ncekit.data.series import indexing, sources
from ncekit.data.series.roles import CODE_CHANGES, Roles, group_codes
from ncekit.data.series.sources import Cases
from ncekit.data.tables import Table, cells, read_table
from ncekit.errors import InputError


def are_inline(source: Any, options: TableOptions, known: Sequence[Recording]) -> bool:
    """Whether the source is itself series, and not a labels table that lists them."""
    if hasattr(source, "columns"):
        return "path" not in (cells.key(str(name)) for name in column_names(source))
    if not isinstance(source, str | os.PathLike):
        return True
    if Path(source).is_dir() or Path(source).suffix.lower() == ".ts":
        return True
    if Path(source).suffix.lower() == ".npz":  # As predict writes them.
        return False
    if file_key(shown(Path(source))) in map(file_key, {x.name for x in known}):
        return True
    try:
        return not read_table(source, "path", options, quiet=True).has("path")
    except InputError:
        return True


def read(
    source: Any, roles: Roles, rate: float, request: LabelRequest, skips: Skips
) -> tuple[LabelTable, list[Recording]]:
    """Read series and their labels, with a row for each stretch in which the label is constant."""
    target, group = request.target, request.group
    if {*map(cells.key, target_columns(target))} & {*map(cells.key, roles.channels)}:
        raise InputError(
            f"{target} is one of the model's channels, so its features give the answer away. "
            f"Fit again with --ignore {target}."
        )
    columns: dict[str, list[str]] = defaultdict(list)
    lines: list[Ints] = []
    inputs = sources.find(source, roles.filled(request.options), roles.known)

    def recordings() -> Iterator[Recording]:
        for found in indexing.read(inputs, roles, rate, skips):
            recording, table = found.recording, _label_rows(found, target)
            names = [target, group or target] + ["split"] * table.has("split")
            names = list(dict.fromkeys(names + _possible_groups(table, roles, names)))
            firsts = np.flatnonzero(np.diff(np.append(-1, group_codes(table, names))))
            starts, table = recording.log.times[firsts], table.take(firsts)
            ends = [*map(repr, starts[1:].tolist()), ""]
            texts = {name: table.cells(name) for name in names}
            texts |= {"start": list(map(repr, starts.tolist())), "end": ends}
            texts["path"] = [recording.name] * len(ends)
            texts["recording"] = [recording.part or ""] * len(ends)
            done = len(columns["path"])
            for name in {*texts, *columns}:
                columns[name] += [""] * (done - len(columns[name])) + texts.get(
                    name, [""] * len(ends)
                )
            lines.append(table.lines)
            yield recording

    kept = indexing.spill_to_disk(recordings())
    name = str(source) if isinstance(source, str | os.PathLike) else "the series"
    table = Table.from_columns(name, columns, np.concatenate(lines))
    return labels_from_table(table, None, request), kept


def _possible_groups(table: Table, roles: Roles, taken: list[str]) -> list[str]:
    """List a recording's other columns that are constant in it, or are named like a speaker."""
    used = {*map(cells.key, [*roles.channels, *roles.time, *taken, "start", "end"]), *RESERVED}
    free = [x for x in table.header if cells.key(x) not in used and table.header.count(x) == 1]
    codes = {x: group_codes(table, [x]) for x in free}
    changes = {x: np.count_nonzero(np.diff(codes[x])) for x in free}
    return [x for x in free if changes[x] <= CODE_CHANGES * len(table) * names_a_unit(x)]


def _label_rows(found: indexing.Indexed, target: str) -> Table:
    """Return a table with a row for each of the log's. A case has one label, under any name."""
    if not isinstance(content := found.content, Cases):
        # Columns of 0 and 1 may be channels, so they are classes only if the target lists them.
        table = content.take(found.rows)
        return with_class_lists(table, target) if "," in target else table
    if content.labels is None:
        raise InputError(
            f"{content.name}: holds no labels. Give a table of them, with a path column."
        )
    case = found.rows[0]
    return Table.from_columns(content.name, {target: [content.labels[case]]}, [case + 1])
