"""Telling English from other text, by how many of its words an English model has whole."""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ncekit.data.recordings import Recording
from ncekit.data.text.sources import whole_lines
from ncekit.encoders.pretrained.download import fetch
from ncekit.encoders.pretrained.inputs import read_json
from ncekit.errors import InputError

MAX_FOREIGN = 0.2
"""The share of lines that may look foreign in English text. Jargon and names reach about 0.1."""
ADDRESS, WORD = re.compile(r"\S*[/@]\S*"), re.compile(r"[^\W\d_]+")
MIN_LETTERS = 4
"""A vocabulary has nearly every shorter run of Latin letters, so those tell nothing."""
CHARACTERS, ENOUGH_LETTERS = 300, 30


def is_english(recordings: Sequence[Recording], model: str) -> bool:
    """Tell whether nearly all the lines are English. `model` is the SOURCE of an English model.

    A line is foreign if most of its words aren't in the model's vocabulary. A very short line
    counts for less, since one rare word decides it.
    """
    vocabulary, foreign, total = _vocabulary(model.removeprefix("hf:")), 0, 0
    for words in _words(recordings):
        weight = min(sum(map(len, words)), ENOUGH_LETTERS)
        known = sum(word.isascii() and word in vocabulary for word in words)
        foreign += weight * (2 * known < len(words))
        total += weight
    return foreign <= MAX_FOREIGN * total


def _vocabulary(name: str) -> Container[str]:
    """Read a model's tokens. Its weights aren't downloaded."""
    if not (home := Path(name).expanduser()).is_dir():
        home = fetch(name, ["config.json", "tokenizer.json"], [["tokenizer.json"]])
    return set(read_json(home / "tokenizer.json").get("model", {}).get("vocab", ()))


def _words(recordings: Sequence[Recording]) -> Iterator[list[str]]:
    """Give the telling words at the start of each line."""
    for recording in recordings:
        with suppress(InputError):  # Whatever goes on to use the file reports it.
            for line in whole_lines(recording.source.lines()):
                words = WORD.findall(ADDRESS.sub("", line[:CHARACTERS].lower()))
                yield [x for x in words if len(x) >= MIN_LETTERS or not x.isascii()]
