"""What the text in a cell means: nothing, or a number in some country's spelling."""

import re

MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "\\N"}
# In a column of numbers these mean nothing too. Elsewhere they may be labels.
NO_NUMBER = {"-", "–", "—", "--", "?", ".", "na", "n.a.", "none", "missing", "<na>", "#div/0!"}
PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
POINTED = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+")
CURRENCY = re.compile(r"\s*[$€£¥₹]\s*")
OWED = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")
CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d*)?)")
GROUPING = re.compile(r"(?<=\d)[\s'’](?=\d{3})")  # noqa: RUF001
# The last two are how data loggers say that a value is a mean or a sample.
UNIT = re.compile(
    r"[(\[$€£¥₹%°].*|([nµμumchdkM]?(s|m|g|l|L|V|A|W|Wh|N|Nm|T|Pa|Hz|bar|rad|S)|sec|min|h|K|C|mph|kph"
    r"|rpm|RPM|psi|ppm|ppb|dB|lux|bpm|[dD]eg ?[CF]?|[vV]olts|Avg|Smp)\^?[23²³]?(/\S+)?"
)


def is_blank(cell: str) -> bool:
    """Whether it holds no value, in a column of numbers."""
    return cell in MISSING or cell.casefold() in NO_NUMBER


def looks_numeric(cell: str) -> bool:
    cell = digits(cell)
    return bool(PLAIN.fullmatch(with_point(cell, True)) or THOUSANDS.fullmatch(cell))


def digits(cell: str) -> str:
    """Without currency signs and the spaces that group digits, and with a plain minus."""
    cell = CURRENCY.sub("", GROUPING.sub("", cell)).replace("−", "-")
    return f"-{owed[1] or owed[2]}" if (owed := OWED.fullmatch(cell)) else cell


def with_point(cell: str, decimal_comma: bool) -> str:
    if "," not in cell:
        return cell
    if decimal_comma:
        return cell.replace(".", "").replace(",", ".")
    return cell.replace(",", "")


def key(name: str) -> str:
    """A column's name, whatever its letter case."""
    return name.strip().casefold()
