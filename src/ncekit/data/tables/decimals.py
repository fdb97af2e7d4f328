"""Reading numbers whose decimal mark may be a point or a comma.

Most cells can be read only one way, and are. `1,234` and `1.234` can be read both ways, and follow
the cells around them.
"""

import re
from collections import Counter
from collections.abc import Mapping

from ncekit.data.tables import cells

GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3}|(\.\d{3})+)")
# A few odd cells mustn't decide for many: there must be a telling one for so many unclear ones.
UNCLEAR_FOR_EACH = 20


def is_unclear(cell: str) -> bool:
    """Whether the cell's mark may be a decimal mark or a thousands mark, as in 1,234."""
    return bool(GROUPED.fullmatch(cell))


def uses_comma(counts: Mapping[str, int]) -> bool | None:
    """Whether these cells show that the decimal mark is a comma. None if they show neither."""
    votes = Counter[bool | None]()
    for cell, count in counts.items():
        if is_unclear(cell):
            votes[None] += count
        elif cells.WITH_COMMA.fullmatch(cell):
            votes[True] += count
        elif ("." in cell or "," in cell) and cells.WITH_POINT.fullmatch(cell):
            votes[False] += count
    margin = abs(votes[True] - votes[False])
    if margin < max(min(2, votes[None]), votes[None] / UNCLEAR_FOR_EACH, 1):
        return None
    return votes[True] > votes[False]


def parse_number(cell: str, comma: bool | None) -> float | None:
    """Return the number in a cell, or None. `comma` settles only a cell that is unclear."""
    if comma if is_unclear(cell) else cells.WITH_COMMA.fullmatch(cell):
        return float(cell.replace(".", "").replace(",", "."))
    return float(cell.replace(",", "")) if cells.WITH_POINT.fullmatch(cell) else None
