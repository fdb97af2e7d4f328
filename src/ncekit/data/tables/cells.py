"""What the text of one cell is: nothing, a number, a moment in time or a word.

Most cells can be read only one way, and are. `1,234` and `1.234` can be read both ways, and follow
the cells around them.
"""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

Row = list[str]
Kind = Literal["blank", "number", "moment", "word"]
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NaT", "null", "NULL", "\\N"}
# In a column of numbers these mean nothing too. Elsewhere they may be labels.
NO_NUMBER = {"-", "–", "—", "--", "---", "?", ".", "na", "n.a.", "none", "missing", "<na>"}
EXPONENT = r"([eE][+-]?\d+)?"
WITH_POINT = re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}(,\d{{3}})+)(\.\d*)?|\.\d+){EXPONENT}")
WITH_COMMA = re.compile(rf"[+-]?(\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)?,\d+{EXPONENT}")
CURRENCY = re.compile(r"\s*[$€£¥₹]\s*")
FULL_WIDTH = {0xFEE0 + ord(x): x for x in "0123456789.,+-"}
OWED = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")
GROUPING = re.compile(r"(?<=\d)[\s'’](?=\d{3})|(?<=^[+-]) +")  # noqa: RUF001
CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d*)?)")
DATE = re.compile(
    r"\d{4}-\d\d\b|\d{8}[T ]\d|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?(?P<mark>[-/.])\d\d?(?P=mark)\d\d"
    r"|(\w+,? )?(\d\d?(st|nd|rd|th)?[-/. ]+[A-Za-z]{3,9}[-/., ]+\d\d"
    r"|[A-Za-z]{3,9}\.? \d\d?\w*,? \d\d)"
)
TIME = re.compile(r"(\d+ days?,? )?\d+:\d\d")
MOMENT = re.compile(
    rf"((?:{DATE.pattern})[-\d]*|\d+ days?|(?=\d+:))[ T,_]*(\d+(:\d\d)+([.,:]\d+)?)?"
    r" ?([AaPp]\.?[Mm]\.?)? ?[A-Z]{0,4} ?([+-][\d:]+)?"
)
UNIT = re.compile(
    r"[(\[$€£¥₹%°].*|\S{1,6}/\S{1,8}|\d+[sdn]|(?i:[ymdhs]{2,4}([-/:. ][ymdhs0]{1,4})+)"
    r"|([nµμumchdkM]?(s|m|g|l|L|V|A|W|Wh|N|Nm|T|Pa|Hz|bar|rad|S)|K|C)\^?[23²³]?"
    r"|(?i:([mu]?sec|min|hr|second|minute|hour|volt|amp|watt|k?ohm|meter|metre|degree|count)s?"
    r"|inch|feet|ft|lbf?|h|mph|kph|rpm"
    r"|psi|ppm|ppb|db|lux|bpm|deg(rees?)?[ _]?[cfk]?|celsius|percent|utc|avg|smp|max|tot|std)"
)
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3}|(\.\d{3})+)")
# A few odd cells mustn't decide for many: there must be a telling one for so many unclear ones.
UNCLEAR_FOR_EACH = 20


NO_NUMBER |= {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}


@lru_cache(1 << 12)
def kind(cell: str) -> Kind:
    """Classify a cell's text as blank, a number, a moment in time or a word."""
    if is_blank(cell):
        return "blank"
    if looks_numeric(cell):
        return "number"
    return "moment" if len(cell) < 64 and MOMENT.fullmatch(cell) else "word"


def is_blank(cell: str) -> bool:
    """Whether the cell holds no value, in a column of numbers."""
    return cell in MISSING or cell.casefold() in NO_NUMBER


def looks_numeric(cell: str) -> bool:
    """Whether the cell is a number, with either decimal mark and any grouping or currency."""
    return bool(
        WITH_POINT.fullmatch(cell)
        or WITH_POINT.fullmatch(cell := normalise_number(cell))
        or WITH_COMMA.fullmatch(cell)
    )


def normalise_number(cell: str) -> str:
    """Drop currency signs and spaces among digits or after a sign, and write a plain minus."""
    cell = cell.translate(FULL_WIDTH)
    cell = CURRENCY.sub("", GROUPING.sub("", cell)).replace("−", "-")
    return f"-{owed[1] or owed[2]}" if (owed := OWED.fullmatch(cell)) else cell


def key(name: str) -> str:
    """Return a column's name for matching: in any letter case, and commented out or not."""
    return (name.strip().lstrip("#%/! ") or name.strip()).casefold()


def is_unclear(cell: str) -> bool:
    """Whether the cell's mark may be a decimal mark or a thousands mark, as in 1,234."""
    return bool(GROUPED.fullmatch(cell))


def uses_comma(counts: Mapping[str, int]) -> bool | None:
    """Whether these cells show that the decimal mark is a comma. None if they show neither."""
    votes = Counter[bool | None]()
    for cell, count in counts.items():
        if is_unclear(cell):
            votes[None] += count
        elif WITH_COMMA.fullmatch(cell):
            votes[True] += count
        elif ("." in cell or "," in cell) and WITH_POINT.fullmatch(cell):
            votes[False] += count
    margin = abs(votes[True] - votes[False])
    if margin < max(min(2, votes[None]), votes[None] / UNCLEAR_FOR_EACH, 1):
        return None
    return votes[True] > votes[False]


def parse_number(cell: str, comma: bool | None) -> float | None:
    """Return the number in a cell, or None. `comma` settles only a cell that is unclear."""
    if comma if is_unclear(cell) else WITH_COMMA.fullmatch(cell):
        return float(cell.replace(".", "").replace(",", "."))
    return float(cell.replace(",", "")) if WITH_POINT.fullmatch(cell) else None
