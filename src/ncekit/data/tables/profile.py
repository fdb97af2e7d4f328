"""What the rows of a table's body are like, so that other rows can be told from them."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ncekit.data.tables.cells import Kind, Row, kind

SAMPLE = 40
RULE = re.compile(r"[-=_*+: |]*([-=_*`])\1\1[-=_*+: |]*")


class Tally(NamedTuple):
    """What a row has in the columns where the body has numbers or moments."""

    values: int
    words: int


class BodyProfile:
    """The width of a table's body and the kinds of its columns.

    They are learned from the last of the given rows, which are past any titles.
    """

    def __init__(self, rows: Sequence[Row]) -> None:
        upwards = (row for row in reversed(rows) if not is_empty(row) and row[0][:2] != "# ")
        last = list(islice(upwards, 2 * SAMPLE))[::-1] or list(filter(any, rows))
        later = last[len(last) // 2 :][-SAMPLE:]
        valued = [row for row in later if {"number", "moment"} & set(map(kind, row))]
        self.sample = valued if 4 * len(valued) >= len(later) else later
        widths = Counter[int]()
        for row in self.sample:  # A block of settings may have more rows, but has fewer cells.
            widths[len(row)] += len(row)
        self.width = max(widths, key=widths.__getitem__, default=0)

        self.typed: dict[int, Kind] = {}
        """The columns of numbers or moments, by place."""
        self._shapes: dict[int, set[str]] = {}
        for place in range(max(widths, default=0)):
            column = self.column(place)
            kinds = Counter(map(kind, column))
            if kinds["number"] + kinds["moment"] > kinds["word"]:
                self.typed[place] = "number" if kinds["number"] >= kinds["moment"] else "moment"
            else:
                shapes = Counter(map(_pattern, filter(None, column)))
                self._shapes[place] = {shape for shape, count in shapes.items() if count > 1}

    def column(self, place: int) -> list[str]:
        """Return one column of the sampled rows."""
        return [row[place] for row in self.sample if place < len(row)]

    def typed_cells(self, row: Row) -> dict[int, str]:
        """Return a row's cells in the columns of numbers or moments, by place."""
        return {place: row[place] for place in self.typed if place < len(row)}

    def tally(self, row: Row) -> Tally:
        """Count a row's values and words in the columns of numbers or moments."""
        kinds = Counter(map(kind, self.typed_cells(row).values()))
        return Tally(kinds["number"] + kinds["moment"], kinds["word"])

    def is_clean(self, row: Row) -> bool:
        """Whether the row has values where the body has them, and no words there."""
        values, words = self.tally(row)
        return not words and 2 * values >= len(self.typed) > 0

    def is_data(self, row: Row) -> bool:
        """Whether the row belongs to the body, even if it has an odd cell."""
        if is_empty(row) or self.is_comment(row):
            return False
        values, words = self.tally(row)
        typed = self.typed_cells(row)
        if values > words or (not words and any(typed.values())):
            return True
        dated = any(self.typed[n] == kind(cell) == "moment" for n, cell in typed.items())
        familiar = any(_pattern(cell) in self._shapes.get(n, ()) for n, cell in enumerate(row))
        return dated or (familiar and words <= 1 and len(row) >= self.width)

    def is_comment(self, row: Row) -> bool:
        """Whether the row begins with #, and isn't a full row whose first cell is such text."""
        if not row or not row[0].startswith("#") or kind(row[0]) == "blank":
            return False
        if 0 in self.typed or any(row[max(map(len, self.sample)) :]):
            return True
        values, words = self.tally(row)
        alone = self.width > 1 and not any(row[1:])
        return words > values or (alone and (len(row) == 1 or row[0][1:2] in " "))


def is_empty(row: Row) -> bool:
    """Whether the row has nothing, or is only a line drawn with dashes or the like."""
    return all(not cell or RULE.fullmatch(cell) for cell in row)


def _pattern(cell: str) -> str:
    """Return a cell with each run of digits as one 0."""
    return re.sub(r"\d+", "0", cell[:100])
