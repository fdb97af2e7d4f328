"""Which line ends are real, and where sentences and documents end."""

import re
from collections.abc import Iterator

import numpy as np
from icu4py.breakers import SentenceBreaker

from ncekit.data.options import Layout
from ncekit.data.text.sources import Line, Source, TextFile, first_lines
from ncekit.errors import warn

MAX_WIDTH, BLOCK = 130, 1 << 16
STOP = "[.!?:;\u3002\uff01\uff1f][\"')\\]\u201d\u2019]*"
ENDING, INSIDE = re.compile(STOP + r"\s*$"), re.compile(STOP + "(?:\\s+\\S|[\u3400-\u9fff])")
SPACELESS = re.compile("(?<=[\u3000-\u9fff\uff00-\uffef])\n(?=[\u3000-\u9fff])")


def is_wrapped(source: Source, layout: Layout) -> bool:
    """Whether a file's lines stop at a margin, and mostly in the middle of a sentence."""
    if type(source) is not TextFile or layout != "auto":
        return type(source) is TextFile and layout == "wrapped"
    lines = [x.rstrip() for x in first_lines(source) if isinstance(x, str) and x.strip()]
    if len(lines) < 3 or (width := np.quantile(list(map(len, lines)), 0.95)) > MAX_WIDTH:
        return False
    full = [line for line in lines if len(line) > 0.75 * width]
    ended = sum(bool(ENDING.search(line)) for line in full)
    inside = sum(bool(INSIDE.search(line)) for line in full)
    mid_sentence = ended < len(full) / 2 and inside > max(ended, len(full) / 20)
    return len(full) > len(lines) / 3 and mid_sentence


def sentences(source: Source, layout: Layout) -> Iterator[Line | None]:
    """Yield a source's sentences, with None between documents.

    A file is a document. If it isn't wrapped, a blank line after several others ends one too.
    Rows of a table or a list are documents, unless most have only one sentence.
    """
    if type(source) is TextFile:
        for block in _paragraph_blocks(source, is_wrapped(source, layout)):
            yield from _split_sentences(block) if block else [None]
        return
    many = [len(_split_sentences(x)) > 1 for x in first_lines(source) if isinstance(x, str)]
    if not (apart := sum(many) > len(many) / 2):
        warn(f"{source.name}: most rows are one sentence, so each is taken to follow the last.")
    for line in source.lines():
        if apart and isinstance(line, str):
            yield from [*_split_sentences(_unwrap_lines(line)), None]
        else:
            yield line


def join_tokens(tokens: list[str]) -> str:
    """Join tokens with spaces, except between characters of scripts that use none."""
    return SPACELESS.sub("", "\n".join(tokens)).replace("\n", " ")


def _paragraph_blocks(source: Source, wrapped: bool) -> Iterator[str]:
    """Yield text with a paragraph on each line, in blocks: the splitter is slow to start.

    An empty block ends a document.
    """
    held: list[str] = []
    size = since_blank = 0
    for line in source.lines():
        assert isinstance(line, str)
        held.append("\n" if (blank := line.isspace()) else line)
        size, ends = size + len(line), blank and since_blank > 1 and not wrapped
        since_blank = 0 if blank else since_blank + 1
        if ends or size > BLOCK * (1 if blank or not wrapped else 4):
            yield _unwrap_lines("".join(held)) if wrapped else "".join(held)
            yield from [""] * ends
            held, size = [], 0
    yield _unwrap_lines("".join(held)) if wrapped else "".join(held)


def _unwrap_lines(text: str) -> str:
    return "\n".join(SPACELESS.sub("", x).replace("\n", " ") for x in text.split("\n\n"))


def _split_sentences(text: str) -> list[str]:
    whole = text.encode(errors="replace").decode()
    return [x for x in SentenceBreaker(whole, "en@ss=standard") if not x.isspace()]
