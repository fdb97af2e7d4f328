"""How large a table may be, which is checked before memory is spent on it."""

import io
import re
import zipfile
from xml.etree import ElementTree

from ncekit.errors import InputError

MAX_BYTES, MAX_COLUMNS, MAX_CELLS, MAX_SHEET_CELLS = 1 << 30, 16_384, 1 << 28, 1 << 25
MAX_LINE = 1 << 20
FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,9})"[^<>]{0,200}(?<!/)>')


def check_bytes(name: str, size: int, when: str = "") -> None:
    """Refuse a table of over `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise InputError(f"{name}: is over {MAX_BYTES >> 30} GB{when}. Give it in parts.")


def check_shape(name: str, rows: int, columns: int) -> None:
    """Refuse a table with too many columns or cells."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{name}: has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Give the ones "
            "that matter, with a row for each sample."
        )
    if rows * columns > MAX_CELLS:
        raise InputError(f"{name}: has over {MAX_CELLS:,} cells. Give it in parts.")


def check_workbook(name: str, content: bytes) -> None:
    """Refuse a workbook that would be too large when unpacked."""
    if book := _open_zip(content):
        check_bytes(name, sum(x.file_size for x in book.infolist()), " when unpacked")


def check_sheet(name: str, content: bytes, title: str) -> None:
    """Refuse a sheet whose farthest cell is too far out.

    The reader makes room for every cell up to that one, and aborts the process if it can't.
    """
    if not (book := _open_zip(content)) or "xl/workbook.xml" not in book.namelist():
        return
    letters, rows = {b"A"}, 1
    for cell in FILLED_CELL.finditer(book.read(_sheet_file(book, title))):
        letters.add(cell[1])
        rows = max(rows, int(cell[2]))
    last = max(letters, key=lambda x: (len(x), x)).decode()
    if rows * sum(26**n * (ord(x) - 64) for n, x in enumerate(last[::-1])) > MAX_SHEET_CELLS:
        raise InputError(
            f"{name}: sheet {title!r} reaches to {last}{rows}, which is over {MAX_SHEET_CELLS:,} "
            "cells. Copy the table alone to a new sheet, or save it as CSV."
        )


def _open_zip(content: bytes) -> zipfile.ZipFile | None:
    return zipfile.ZipFile(file) if zipfile.is_zipfile(file := io.BytesIO(content)) else None


def _sheet_file(book: zipfile.ZipFile, title: str) -> str:
    sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    sheet = next(x for x in sheets if x.get("name") == title)
    key = next(value for name, value in sheet.items() if name.endswith("}id"))
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
    return "xl/" + target.removeprefix("/").removeprefix("xl/")
