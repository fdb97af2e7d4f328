"""Splitting lines into tokens: by Unicode's rules, or at the spaces of tokenised text."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from icu4py.breakers import WordBreaker

from ncekit.data.text.settings import TextSettings
from ncekit.data.text.sources import Line, Source
from ncekit.errors import InputError

SPECIAL = re.compile(r"(</?\w{1,12}>)")
# A word that a comma, a question mark or the like clings to. A full stop may be an abbreviation's.
CLINGING = re.compile(r"\w[,;:!?\"”)]+$|^[\"“(]\w|[a-z]{6}\.$")
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff0c]{8}"
)
SAMPLE_SOURCES, SAMPLE_LINES, SAMPLE_CHUNKS = 50, 300, 5000


@dataclass(frozen=True)
class Tokenizer:
    """Splits text into tokens: at spaces if it is `tokenised`, or else by Unicode's rules."""

    tokenised: bool
    lower: bool

    @classmethod
    def choose(cls, settings: TextSettings, sources: Sequence[Source]) -> "Tokenizer":
        """Choose by the settings or a sample. Text is tokenised if its punctuation stands apart."""
        tokenised = settings.tokens == "spaces"
        if settings.tokens == "auto":
            step = -(-len(sources) // SAMPLE_SOURCES)
            lines = [line for source in sources[::step] for line in first_lines(source)]
            texts = [line for line in lines if isinstance(line, str)]
            chunks = [x for text in texts for x in text.split()[:SAMPLE_CHUNKS]]
            ends = sum(bool(re.search(r"\w{2}\.\s*$", x[-20:])) for x in texts)
            raw = sum(bool(CLINGING.search(x[-40:]) or UNSPACED.search(x)) for x in chunks)
            tokenised = raw <= 0.005 * len(chunks) and ends <= 0.1 * len(lines)
        return cls(tokenised, not (tokenised or settings.keep_case))

    def describe(self) -> str:
        """Say in a few words how text is split."""
        if self.tokenised:
            return "already tokenised, and split at spaces"
        return "split by Unicode's rules" + ", in lower case" * self.lower

    def split(self, chunk: str) -> list[str]:
        """Split some text that has no spaces into tokens."""
        if self.tokenised:
            return [chunk]
        chunk = self.normal(chunk)
        if chunk.isascii() and chunk.isalpha():
            return [chunk]
        parts = enumerate(SPECIAL.split(chunk))
        tokens = (x for n, part in parts for x in ([part] if n % 2 else WordBreaker(part, "en")))
        return [token for x in tokens for token in x.split()]

    def normal(self, word: str) -> str:
        """Normalise a word as the tokens of raw text are normalised."""
        if self.tokenised:
            return word
        # Underscores around a word stand for italics, and soft hyphens are only for layout.
        word = (word.strip("_") or word).replace("\u2019", "'").replace("\xad", "")
        word = unicodedata.normalize("NFC", word.encode(errors="replace").decode())
        return word.lower() if self.lower else word

    def tokens(self, line: Line) -> list[str]:
        """Split a line into tokens, unless it is a list of them already."""
        if not isinstance(line, str):
            return line
        return [x for chunk in line.split() for x in self.split(chunk)]


WORDS = Tokenizer(tokenised=False, lower=True)


def is_punctuation(token: str) -> bool:
    """Whether a token has nothing but punctuation."""
    return all(unicodedata.category(c)[0] == "P" or c == "`" for c in token)


def first_lines(source: Source) -> list[Line]:
    """Return a source's first lines, or none if it is unreadable, which a full read reports."""
    with suppress(InputError):
        lines, size = [], 0
        for line in islice(source.lines(), SAMPLE_LINES):
            lines.append(line)
            if (size := size + len(line)) > 1 << 18:
                break
        return lines
    return []
