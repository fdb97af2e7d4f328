"""Word2vec, as a scikit-learn transformer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ncekit.data.recordings import Floats
from ncekit.data.text import sources
from ncekit.encoders.transformer import Transformer
from ncekit.methods.settings import Word2VecSettings
from ncekit.methods.word2vec.encoder import WordVectors
from ncekit.methods.word2vec.recipe import Word2VecRecipe
from ncekit.outputs.files import PathLike
from ncekit.outputs.output import Output
from ncekit.training.model import Model


@dataclass(kw_only=True, eq=False, repr=False)
class Word2Vec(Word2VecSettings, Transformer, Model[WordVectors]):
    """A vector for each word, learned from the words around it (Mikolov et al., 2013).

    The arguments are the flags of `ncekit fit word2vec`. Data is paths of files or folders, a data
    frame with a `text` column, or a list of lines, each a string or a list of tokens. A line's
    embedding is the mean vector of its known words, and `module_` is an `nn.Embedding`.

    Example:
        >>> model = Word2Vec(width=100).fit("books/")  # doctest: +SKIP
        >>> model.nearest("whale", 5)  # doctest: +SKIP
    """

    def nearest(
        self, words: str | Sequence[str], n: int = 10, *, minus: str | Sequence[str] = ()
    ) -> list[tuple[str, float]]:
        """Find the words nearest to a word, or to a sum of words.

        Args:
            words: A word, or several whose unit vectors are added.
            n: How many to find.
            minus: A word, or several, whose unit vectors are subtracted.

        Returns:
            Pairs of a word and its cosine similarity, the nearest first, without the given words.
        """
        plus, minus = ([x] if isinstance(x, str) else x for x in (words, minus))
        return self._checked().nearest(plus, minus, n)

    def analogy(self, a: str, b: str, c: str, n: int = 10) -> list[tuple[str, float]]:
        """Complete the analogy "`a` is to `b` as `c` is to what?" with the `n` best words.

        Returns:
            Pairs of a word and its cosine similarity, the nearest first, without the given words.

        Example:
            >>> model.analogy("man", "king", "woman", n=1)  # doctest: +SKIP
        """
        return self.nearest([b, c], n, minus=a)

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the vectors in one of word2vec's formats, which gensim and others read.

        Args:
            path: A .vec file for the text format, or a .bin file for the binary one.
            overwrite: Replace a file that was edited, or that ncekit didn't write.
        """
        self._checked().write_vectors(Output.claim(path, overwrite))

    @property
    def vocabulary_(self) -> list[str]:
        """The words that have a vector, the commonest first."""
        return self._checked().vocabulary.words[self._fitted.first :]

    @property
    def vectors_(self) -> Floats:
        """The word vectors, (words, width), in the order of `vocabulary_`."""
        return self._checked().table[self._fitted.first :].numpy()

    def _suffixes(self, X: Any) -> Callable[[Path], Collection[str]]:
        return sources.suffixes_in

    def _recipe(self, X: Any) -> Word2VecRecipe:
        return Word2VecRecipe(self, X)
