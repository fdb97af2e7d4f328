"""Every column of a table, ranked by what it tells of one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from ncekit.data.spelling import prose_list, short_list
from ncekit.data.tables import Table, read_table
from ncekit.errors import InputError, warn
from ncekit.files import PathLike
from ncekit.inference.information import counts, permutation
from ncekit.inference.information.sides import (
    MAX_COLUMNS,
    MAX_PAIRS,
    MIN_PAIRS,
    named,
    sides_of,
    warn_of_rare,
    why_not,
)
from ncekit.progress import progress
from ncekit.settings.rules import Between, check

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVEL = 0.05
BINNED = (
    " Numbers are cut into bins, so a strong tie is understated, by more than its interval. For a "
    "closer figure, measure that column alone."
)


@dataclass(frozen=True)
class ColumnInformation:
    """What one column tells.

    Attributes:
        name: The column's.
        nats: The mutual information. Numbers are cut into bins, which understates a close tie.
        interval: Its 95% interval.
        p_value: From a permutation test, corrected for the number of columns.
        raw_p_value: The same without the correction.
        pairs: The rows that have every value in question.
        note: Why it wasn't measured, if it wasn't. It then has 0 nats and a p-value of 1.
    """

    name: str
    nats: float = 0.0
    interval: tuple[float, float] = (0.0, 0.0)
    p_value: float = 1.0
    raw_p_value: float = 1.0
    pairs: int = 0
    note: str = ""


@dataclass(frozen=True)
class ColumnRanking:
    """What `rank_columns` found.

    Attributes:
        columns: A `ColumnInformation` for each, from the most informative down.
        about: What they tell of, in words.
        summary: The result in sentences.
    """

    columns: list[ColumnInformation]
    about: str
    summary: str

    def plot(self, path: PathLike | None = None, *, overwrite: bool = False) -> "Figure":
        """Draw a bar for each of the first 40 columns.

        Args:
            path: A file to save it to, ending in .png, .svg or .pdf.
            overwrite: Replace a file that was edited, or that ncekit didn't write.

        Returns:
            A matplotlib figure.

        >>> ranking.plot("ranking.png")  # doctest: +SKIP
        """
        from ncekit.report import figures

        bars = [(x.name, x.nats, x.interval, x.p_value < LEVEL) for x in self.columns if not x.note]
        return figures.ranking(
            bars, f"Information about {self.about}", figures.claim_picture(path, overwrite)
        )


def rank_columns(
    table: Any, y: str | Sequence[str], *, given: str | Sequence[str] | None = None, seed: int = 0
) -> ColumnRanking:
    """Rank the other columns of a table by their mutual information with `y`.

    Args:
        table: A data frame or a table's path, with an independent draw in each row.
        y: One column's name, or several.
        given: Columns to hold fixed. Each figure is then what a column adds to these.
        seed: Seeds the permutations.

    Returns:
        A `ColumnRanking`, with `columns` and a `summary`.

    >>> rank_columns("passengers.csv", "survived").columns[0].name  # doctest: +SKIP
    """
    check("seed", seed, Annotated[int, Between(0)])
    table, rng = (
        table if isinstance(table, Table) else read_table(table),
        np.random.default_rng(seed),
    )
    if len(table.header) > MAX_COLUMNS:
        raise InputError(f"{table.name}: has over {MAX_COLUMNS:,} columns. Give it in parts.")
    target, fixed = sides_of(table, y, given)
    if not target:
        raise InputError("Name at least one column for --y.")
    if len(table) > MAX_PAIRS:
        warn(f"Using {MAX_PAIRS:,} of the {len(table):,} rows, drawn at random.")
    is_usable = np.isnan([x.values for x in target + fixed]).sum(0) == 0
    is_usable[rng.permutation(len(table))[MAX_PAIRS:]] = False
    names = [x for x in table.header if x and x not in {c.name for c in target + fixed}]
    found, tests, others, is_binned = list[ColumnInformation](), [], [], False
    with progress("Measuring") as update:
        for number, name in enumerate(names):
            x = [] if (why := why_not(table, name)) else named(table, [name])
            rows = np.flatnonzero(is_usable & ~np.isnan(x[0].values)) if x else np.arange(0)
            if len(rows) < MIN_PAIRS:
                others.append(
                    ColumnInformation(name, note=why or f"under {MIN_PAIRS} complete rows")
                )
                continue
            a, b, c = ([column.take(rows) for column in side] for side in (x, target, fixed))
            warn_of_rare(a)
            is_binned = is_binned or not counts.suits(a, b, c)
            tests.append(permutation.shuffled_statistics(a, b, c, rng))
            figure, raw = counts.count_information(a, b, c, rng), permutation.p_value(tests[-1])
            found.append(ColumnInformation(name, *figure.values, raw, raw, len(rows)))
            update((number + 1) / len(names))
    if not found:
        causes = short_list(f"{x.name} ({x.note})" for x in others) or "there is no other"
        raise InputError(f"{table.name}: no column can be measured: {causes}.")
    corrected = permutation.corrected_p_values(tests).tolist()
    found = [replace(x, p_value=p) for x, p in zip(found, corrected, strict=True)]
    about = prose_list([x.name for x in target])
    about += f", given {prose_list([x.name for x in fixed])}" if fixed else ""
    found.sort(key=lambda x: (-x.nats, x.p_value))
    summary = _summary(found, about, min(len(table), MAX_PAIRS)) + BINNED * is_binned
    return ColumnRanking(found + others, about, summary)


def _summary(found: list[ColumnInformation], about: str, rows: int) -> str:
    sure = sum(x.p_value < LEVEL for x in found)
    return (
        f"Of {len(found):,} columns, {sure:,} tell{'s' * (sure == 1)} more than chance would about "
        f"{about}. The p-values are corrected for that many tests."
        + " Each column is measured on the rows that have a value in it."
        * any(x.pairs < rows for x in found)
    )
