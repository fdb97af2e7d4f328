"""Word2vec, as a scikit-learn transformer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from ncekit.data.recordings import Floats
from ncekit.data.text import sources
from ncekit.features.passes import Written
from ncekit.files import PathLike
from ncekit.methods.model import Model
from ncekit.methods.transformer import Transformer
from ncekit.methods.word2vec.encoder import WordVectors
from ncekit.methods.word2vec.recipe import Word2VecRecipe
from ncekit.settings.text import Word2VecSettings
from ncekit.settings.units import Unit


@dataclass(kw_only=True, eq=False, repr=False)
class Word2Vec(Word2VecSettings, Transformer, Model[WordVectors]):
    """A vector for each word, learned from the words around it (Mikolov et al., 2013).

    The arguments are the flags of `ncekit fit word2vec`. Data is paths of files or folders, a data
    frame with a `text` column, or a list of lines, each a string or a list of tokens.
    """

    def transform(self, X: Any) -> Floats:
        """(lines, width): the mean vector of each line's known words, or zeros if it has none."""
        return self._as_output(self._checked().rows(X), X)

    def embed(self, X: Any, output: PathLike, *, resume: bool = False) -> Written:
        """Stream those to a .npz, .parquet or .csv file."""
        return self._checked().embed(X, Path(output), Unit(), "c", self.strict, resume)

    def nearest(
        self, words: str | Sequence[str], n: int = 10, *, minus: str | Sequence[str] = ()
    ) -> list[tuple[str, float]]:
        """Other words nearest to the sum of `words` less that of `minus`, with their cosines."""
        plus, minus = ([x] if isinstance(x, str) else x for x in (words, minus))
        return self._checked().nearest(plus, minus, n)

    def analogy(self, a: str, b: str, c: str, n: int = 10) -> list[tuple[str, float]]:
        """`a` is to `b` as `c` is to what?"""
        return self.nearest([b, c], n, minus=a)

    def export(self, path: PathLike) -> None:
        """Write word2vec's text format to a .vec file, or its binary format to a .bin file."""
        self._checked().write_vectors(Path(path))

    @property
    def vocabulary_(self) -> list[str]:
        return self._checked().vocabulary.words[self._fitted.first :]

    @property
    def vectors_(self) -> Floats:
        """(words, width), in the order of `vocabulary_`."""
        return self._checked().table[self._fitted.first :].numpy()

    @property
    def module_(self) -> nn.Module:
        """The same vectors, as a new `nn.Embedding`."""
        vectors = self._checked().table[self._fitted.first :].clone()
        module: nn.Module = nn.Embedding.from_pretrained(vectors)
        return module

    def _suffixes(self, X: Any) -> Callable[[Path], Collection[str]]:
        return sources.suffixes_in

    def _item_width(self) -> int:
        return self._checked().width

    def _recipe(self, X: Any) -> Word2VecRecipe:
        return Word2VecRecipe(self, X)
