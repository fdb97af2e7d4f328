"""The words that a model knows, and the conversion of lines to arrays of their numbers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from ncekit.data.recordings import Ints
from ncekit.data.text.sources import Line
from ncekit.data.text.tokens import Tokenizer

SPECIALS = ["<eos>", "<unk>"]
END, UNKNOWN = 0, 1
BLOCK, MAX_CACHED, MAX_LENGTH = 1 << 16, 500_000, 40


@dataclass(frozen=True)
class TokenBlock:
    """A block of token numbers, with the line that each is on."""

    ids: Ints
    rows: Ints
    """The line that each is on, from 0."""
    lines: int
    """How many have ended so far."""


class TokenNumberer(dict[str, tuple[int, ...]]):
    """Turns lines into token numbers by the function `number`, and caches those of each word."""

    def __init__(self, tokenizer: Tokenizer, number: Callable[[str], int]) -> None:
        self.tokenizer, self.number = tokenizer, number

    def __missing__(self, chunk: str) -> tuple[int, ...]:
        ids = tuple(map(self.number, self.tokenizer.split(chunk)))
        if len(self) > MAX_CACHED:
            self.clear()
        return self.setdefault(chunk, ids) if len(chunk) <= MAX_LENGTH else ids

    def line(self, line: Line) -> Iterable[int]:
        """Return the numbers of a line's tokens."""
        if isinstance(line, str):
            return chain.from_iterable(map(self.__getitem__, line.split()))
        return map(self.number, line)

    def blocks(self, lines: Iterable[Line], wrapped: bool = False) -> Iterator[TokenBlock]:
        """Yield the lines' tokens in blocks. `END` follows each line, or paragraph if `wrapped`."""
        ids: list[int] = []
        ends: list[int] = []
        done, open_paragraph, ended = 0, False, True

        def taken() -> TokenBlock:
            rows = done + np.searchsorted(ends, np.arange(len(ids)), "right")
            return TokenBlock(np.array(ids, np.int64), rows, done + len(ends))

        for line in lines:
            blank = ended and isinstance(line, str) and line.isspace()
            if wrapped and blank and open_paragraph:
                ids.append(END)
                ends[-1:] = [len(ids)] * bool(ends)
            if len(ids) >= BLOCK or len(ends) >= BLOCK:
                yield (block := taken())
                ids, ends, done = [], [], block.lines
            ids += self.line(line)
            open_paragraph = not blank
            if ended := not isinstance(line, str) or line[-1] == "\n":
                ids += [END] * (not wrapped)
                ends.append(len(ids))
        if wrapped and open_paragraph:
            ids.append(END)
            ends[-1:] = [len(ids)]
        yield taken()


@dataclass(frozen=True)
class Vocabulary:
    """The words that a model knows, in order of their numbers, and its tokenizer."""

    tokenizer: Tokenizer
    words: list[str]
    """`SPECIALS`, and then the commonest first."""

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each word's number."""
        return {word: number for number, word in enumerate(self.words)}

    def numberer(self) -> TokenNumberer:
        """Make a converter from lines to numbers, in which any other word is `UNKNOWN`."""
        return TokenNumberer(self.tokenizer, lambda token: self.numbers.get(token, UNKNOWN))
