"""Every column of a table, ranked by what it tells of one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from ncekit.data.spelling import prose_list, short_list
from ncekit.data.tables import Table, read_table
from ncekit.errors import InputError, warn
from ncekit.nce.information import counts, permutation
from ncekit.nce.information.neighbours import CONFOUNDED, CONFOUNDED_REMEDY, is_confounded
from ncekit.nce.information.order import RowOrder
from ncekit.nce.information.permutation import LEVEL
from ncekit.nce.information.serial import REMEDY, TOO_SLOW, Draws, independent_draws
from ncekit.nce.information.sides import (
    MAX_COLUMNS,
    MAX_PAIRS,
    MIN_PAIRS,
    named,
    sides_of,
    warn_of_rare,
    why_not,
)
from ncekit.outputs.files import PathLike
from ncekit.progress import progress
from ncekit.settings import Between, check

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REMEDIES = {TOO_SLOW: REMEDY, CONFOUNDED: CONFOUNDED_REMEDY}


@dataclass(frozen=True)
class ColumnInformation:
    """What one column tells.

    Attributes:
        name: The column's.
        nats: The mutual information.
        interval: Its 95% interval.
        p_value: From a permutation test, corrected for the number of columns.
        raw_p_value: The same without the correction.
        pairs: The rows used: those with every value in question, and in a series far enough apart.
        note: Why it wasn't measured, if it wasn't. It then has 0 nats and a p-value of 1.
        of_innovations: Whether it and y both drift or cycle, so that the figure is between the
            parts of them that their own past doesn't predict.
    """

    name: str
    nats: float = 0.0
    interval: tuple[float, float] = (0.0, 0.0)
    p_value: float = 1.0
    raw_p_value: float = 1.0
    pairs: int = 0
    note: str = ""
    of_innovations: bool = False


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
        from ncekit.outputs.report import figures

        bars = [(x.name, x.nats, x.interval, x.p_value < LEVEL) for x in self.columns if not x.note]
        return figures.ranking(
            bars, f"Information about {self.about}", figures.claim_picture(path, overwrite)
        )


def rank_columns(
    table: Any, y: str | Sequence[str], *, given: str | Sequence[str] | None = None, seed: int = 0
) -> ColumnRanking:
    """Rank the other columns of a table by their mutual information with `y`.

    Args:
        table: A data frame or a table's path. Keep the rows of a series in order.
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
    found, tests, others, order = list[ColumnInformation](), [], [], RowOrder.of(table)
    with progress("Measuring") as update:
        for number, name in enumerate(names):
            x = [] if (why := why_not(table, name)) else named(table, [name])
            rows = np.flatnonzero(is_usable & ~np.isnan(x[0].values)) if x else np.arange(0)
            if len(rows) < MIN_PAIRS:
                others.append(
                    ColumnInformation(name, note=why or f"under {MIN_PAIRS} complete rows")
                )
                continue
            data = Draws(x, target, fixed).take(rows)
            warn_of_rare(data.x)
            if not (ways := independent_draws(data, order.take(rows), rng)):
                others.append(ColumnInformation(name, note=TOO_SLOW))
                continue
            draws, statistics = permutation.shuffled_statistics(ways, rng)
            raw = permutation.p_value(statistics)
            if raw < LEVEL and is_confounded(*draws.sides, rng):
                others.append(ColumnInformation(name, note=CONFOUNDED))
                continue
            tests.append(statistics)
            values = counts.count_information(*draws.sides, rng).values(draws.drift)
            found.append(
                ColumnInformation(name, *values, raw, raw, len(draws), "", draws.are_innovations)
            )
            update((number + 1) / len(names))
    refused = [x for x in others if x.note in REMEDIES]
    remedies = "".join(dict.fromkeys(f" {REMEDIES[x.note]}" for x in refused))
    if not found:
        causes = _with_notes(others) or "there is no other"
        raise InputError(f"{table.name}: no column can be measured: {causes}.{remedies}")
    corrected = permutation.corrected_p_values(tests).tolist()
    found = [replace(x, p_value=p) for x, p in zip(found, corrected, strict=True)]
    about = prose_list([x.name for x in target])
    about += f", given {prose_list([x.name for x in fixed])}" if fixed else ""
    found.sort(key=lambda x: (-x.nats, x.p_value))
    summary = _summary(found, about, min(len(table), MAX_PAIRS))
    summary += f" Not measured: {_with_notes(refused)}.{remedies}" * bool(refused)
    return ColumnRanking(found + others, about, summary)


def _with_notes(columns: list[ColumnInformation]) -> str:
    return short_list(f"{x.name} ({x.note})" for x in columns)


def _summary(found: list[ColumnInformation], about: str, rows: int) -> str:
    sure = sum(x.p_value < LEVEL for x in found)
    words = [
        f"Of {len(found):,} columns, {sure:,} tell{'s' * (sure == 1)} more than chance would about "
        f"{about}. The p-values are corrected for that many tests."
    ]
    if any(x.pairs < rows for x in found):
        words.append("Each column is measured on its complete and independent rows.")
    if drifting := short_list(x.name for x in found if x.of_innovations):
        words.append(
            f"Where both sides drift or cycle ({drifting}), the figure is between their "
            "innovations: what their own past doesn't predict."
        )
    return " ".join(words)
