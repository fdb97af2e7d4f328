"""The words that a model knows, and how it splits text into them."""

from dataclasses import dataclass
from functools import cached_property

from ncekit.data.text.numbering import UNKNOWN, Numberer
from ncekit.data.text.tokens import Tokenizer

SPECIALS = ["<eos>", "<unk>"]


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

    def numberer(self) -> Numberer:
        """Make a converter from lines to numbers, in which any other word is `UNKNOWN`."""
        return Numberer(self.tokenizer, lambda token: self.numbers.get(token, UNKNOWN))
