"""How a model of text reads its corpus, and finds its vocabulary again."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ncekit import folder
from ncekit.data.recordings import Ints, Skips
from ncekit.data.text import sources
from ncekit.data.text.corpus import Choice, Corpus, read_corpus
from ncekit.data.text.layout import is_wrapped
from ncekit.data.text.numbering import Numberer
from ncekit.data.text.tokens import Tokenizer
from ncekit.data.text.vocabulary import SPECIALS, Vocabulary
from ncekit.errors import InputError
from ncekit.settings.tables import TableOptions
from ncekit.settings.text import TextSettings
from ncekit.training.checkpoint import Checkpoint

MIN_TOKENS = 100


def by_lines(
    settings: TextSettings, data: Any, skips: Skips, choice: Choice, limit: float
) -> AbstractContextManager[Corpus]:
    def read(source: sources.Source, numberer: Numberer) -> Iterator[Ints]:
        wrapped = is_wrapped(source, settings.layout)
        return (block.ids for block in numberer.blocks(source.lines(), wrapped))

    found = sources.find(data, TableOptions.of(settings))
    return read_corpus(found, Tokenizer.choose(settings, found), read, skips, choice, limit)


def check_enough(corpus: Corpus) -> None:
    if corpus.length < MIN_TOKENS:
        raise InputError(
            f"There are {corpus.length} tokens, too few to both train on and hold out. "
            "Give more text: 100,000 words is a sensible least."
        )


def checkpoint_at(path: Path | None, settings: Any, corpus: Corpus) -> Checkpoint | None:
    return Checkpoint.at(path, settings, f"of {corpus.length:,} tokens (checksum {corpus.digest})")


def stored_vocabulary(stored: folder.Stored, tokenizer: Tokenizer) -> Vocabulary:
    if stored.words is None or stored.words[: len(SPECIALS)] != SPECIALS:
        raise folder.damaged(stored.path / folder.CONFIG, "it names no vocabulary")
    return Vocabulary(tokenizer, stored.words)
