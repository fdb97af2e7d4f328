"""A word-level language model, trained by NCE."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from torch import nn

from ncekit.data.options import TableOptions
from ncekit.data.recordings import Numbers
from ncekit.data.text import sources
from ncekit.encoders.passes.destinations import TableOutput
from ncekit.methods.lm.network import LineScores, TrainedLanguageModel, columns_of
from ncekit.methods.lm.recipe import LanguageModelRecipe
from ncekit.methods.settings import LanguageSettings
from ncekit.outputs.files import PathLike
from ncekit.outputs.output import Output
from ncekit.outputs.tables import InMemoryTable, claim_table, write_table
from ncekit.settings import Between, check
from ncekit.training.model import Model


@dataclass(kw_only=True, eq=False, repr=False)
class LanguageModel(LanguageSettings, Model[TrainedLanguageModel]):
    """An LSTM that predicts each word, with `NCELinear` as its output layer.

    The arguments are the flags of `ncekit fit lm`. Data is paths of files or folders, a data frame
    with a `text` column, or a list of lines, each a string or a list of tokens. Every figure that
    it gives comes from the full softmax.

    Example:
        >>> model = LanguageModel(minutes=5).fit("train.txt")  # doctest: +SKIP
        >>> model.perplexity("test.txt")  # doctest: +SKIP
    """

    def score_samples(self, X: Any) -> Numbers:
        """Compute each line's log-probability, given the lines before it in its file.

        Args:
            X: Data in any form that `fit` takes.

        Returns:
            An array (lines,), in nats. A line's end counts as one of its tokens.
        """
        return self._scores(X, "log_probability")[0]

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean log-probability of a token.

        Args:
            X: Data in any form that `fit` takes.
            y: Ignored. It is there for scikit-learn.

        Returns:
            The mean, in nats. Higher is better.
        """
        logs, tokens = self._scores(X, "log_probability", "tokens")
        return float(logs.sum() / max(tokens.sum(), 1))

    def perplexity(self, X: Any) -> float:
        """Compute the perplexity of a text, with line ends counted as tokens.

        Args:
            X: Data in any form that `fit` takes.

        Returns:
            exp(−`score(X)`). Lower is better.
        """
        return float(np.exp(-self.score(X)))

    def write_scores(self, X: Any, output: PathLike, *, overwrite: bool = False) -> LineScores:
        """Write each line's log-probability and counts of tokens to a file, in bounded memory.

        Args:
            X: Data in any form that `fit` takes.
            output: A .npz, .parquet or .csv file.
            overwrite: Replace a file that was edited, or that ncekit didn't write.

        Returns:
            The number of `rows`, and the whole text's `perplexity`, `tokens` and `unknown` tokens.
        """
        options, table = TableOptions.of(self), TableOutput(Path(output), overwrite)
        return self._checked().write(X, options, self.layout, table, self.strict)

    def sample(
        self, n: int = 1, *, seed: int | None = None, prompt: str = "", temperature: float = 1.0
    ) -> list[str]:
        """Generate new lines of text.

        Args:
            n: How many lines.
            seed: Decides the draw. Default: the model's seed.
            prompt: The words that each line begins with.
            temperature: Divides the log-probabilities. A lower one gives more usual words.

        Returns:
            The lines.
        """
        check("n", n, Annotated[int, Between(1, 10**7)])
        check("seed", seed, Annotated[int | None, Between(0)])
        check("temperature", temperature, Annotated[float, Between(0.01, 100)])
        chosen = int(self.seed if seed is None else seed)
        return self._checked().sample(int(n), chosen, prompt, temperature)

    @property
    def vocabulary_(self) -> list[str]:
        """The tokens by number: <eos>, <unk>, and then the words, the commonest first."""
        return list(self._checked().vocabulary.words)

    @property
    def module_(self) -> nn.Module:
        """The network, from tokens (batch, time) and a state to `head`'s input and a state."""
        return self._checked().network

    def _write_samples(
        self, n: int, seed: int, path: Path, overwrite: bool, **options: Any
    ) -> None:
        is_text = path.suffix.lower() == ".txt"
        output = (Output.claim if is_text else claim_table)(path, overwrite)
        lines = self.sample(n, seed=seed, **options)
        if is_text:
            output.write("\n".join([*lines, ""]).encode())
        else:
            write_table(output, InMemoryTable({"text": np.array(lines)}))

    def _scores(self, X: Any, *names: str) -> list[Numbers]:
        found, model = sources.find(X, TableOptions.of(self)), self._checked()
        parts = [columns_of(x) for source in found for x in model.sums(source, self.layout)]
        return [np.concatenate([part[name] for part in parts]) for name in names]

    def _suffixes(self, X: Any) -> Callable[[Path], Collection[str]]:
        return sources.suffixes_in

    def _recipe(self, X: Any) -> LanguageModelRecipe:
        return LanguageModelRecipe(self, X)
