"""What the methods for text share: reading a corpus, and reading a stored vocabulary."""

from collections.abc import Iterator
from typing import Any

from ncekit.data.options import TableOptions
from ncekit.data.recordings import Ints
from ncekit.data.text import sources
from ncekit.data.text.corpus import Corpus, VocabularyRule, read_corpus
from ncekit.data.text.layout import is_wrapped
from ncekit.data.text.tokens import SPECIALS, Tokenizer, TokenNumberer, Vocabulary
from ncekit.errors import InputError
from ncekit.outputs import folder
from ncekit.training.recipe import Recipe

MIN_TOKENS = 100


def vocabulary_rule(
    recipe: Recipe[Any, Any], min_count: int | None, words_only: bool = False
) -> VocabularyRule:
    """Leave out the words of a single line, unless the user asks for every word.

    A checkpoint of format 1 has a vector for each of those, so its run goes on with them.
    """
    wants_all = getattr(recipe.settings, "min_count", None) == 1
    min_rows = 1 if wants_all or recipe.checkpoint_format == 1 else 2
    return VocabularyRule(min_count, min_rows, words_only)


def read_lines(recipe: Recipe[Any, Any], choice: VocabularyRule, limit: float) -> Corpus:
    """Read up to `limit` tokens of a recipe's data, line by line, for a model of words."""
    settings = recipe.settings

    def read(source: sources.Source, numberer: TokenNumberer) -> Iterator[Ints]:
        wrapped = is_wrapped(source, settings.layout)
        return (block.ids for block in numberer.blocks(source.lines(), wrapped))

    found = sources.find(recipe.data, TableOptions.of(settings))
    tokenizer = Tokenizer.choose(settings, found)
    corpus = recipe.enter(read_corpus(found, tokenizer, read, recipe.skips, choice, limit))
    if corpus.length < MIN_TOKENS:
        raise InputError(
            f"There are {corpus.length} tokens, too few to both train on and hold out. "
            "Give more text: 100,000 words is a sensible least."
        )
    folder.check_vocabulary(corpus.vocabulary.words, int(settings.width))
    return corpus


def stored_vocabulary(stored: folder.StoredModel, tokenizer: Tokenizer) -> Vocabulary:
    """Return a model folder's vocabulary. A folder without one is damaged."""
    if stored.words is None or stored.words[: len(SPECIALS)] != SPECIALS:
        raise folder.damaged(stored.path / folder.CONFIG, "it names no vocabulary")
    return Vocabulary(tokenizer, stored.words)
