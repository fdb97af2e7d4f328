"""A word-level language model, trained by NCE."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from torch import nn

from ncekit.data.outputs import InMemoryTable, check_output, write_table
from ncekit.data.recordings import Numbers
from ncekit.data.text import sources
from ncekit.files import PathLike, check_output_file, replacing
from ncekit.methods.lm.network import Scored, TrainedLanguageModel, columns_of
from ncekit.methods.lm.recipe import LanguageModelRecipe
from ncekit.methods.model import Model
from ncekit.settings.rules import Between, check
from ncekit.settings.tables import TableOptions
from ncekit.settings.text import LanguageSettings


@dataclass(kw_only=True, eq=False, repr=False)
class LanguageModel(LanguageSettings, Model[TrainedLanguageModel]):
    """An LSTM that predicts each word, with `NCELinear` as its output layer.

    The arguments are the flags of `ncekit fit lm`. Data is paths of files or folders, a data frame
    with a `text` column, or a list of lines, each a string or a list of tokens. Every figure that
    it gives comes from the full softmax.
    """

    def score_samples(self, X: Any) -> Numbers:
        """Each line's log-probability, with its line end, given the lines before it in its file."""
        return self._scores(X, "log_probability")[0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-probability of a token."""
        logs, tokens = self._scores(X, "log_probability", "tokens")
        return float(logs.sum() / max(tokens.sum(), 1))

    def perplexity(self, X: Any) -> float:
        return float(np.exp(-self.score(X)))

    def write_scores(self, X: Any, output: PathLike) -> Scored:
        """Stream the lines' scores to a .npz, .parquet or .csv file."""
        return self._checked().write(
            X, TableOptions.of(self), self.layout, Path(output), self.strict
        )

    def sample(
        self, n: int = 1, *, seed: int | None = None, prompt: str = "", temperature: float = 1.0
    ) -> list[str]:
        """New lines that begin with `prompt`. A lower `temperature` makes them more usual."""
        check("n", n, Annotated[int, Between(1, 10**7)])
        check("seed", seed, Annotated[int | None, Between(0)])
        check("temperature", temperature, Annotated[float, Between(0.01, 100)])
        chosen = int(self.seed if seed is None else seed)
        return self._checked().sample(int(n), chosen, prompt, temperature)

    @property
    def vocabulary_(self) -> list[str]:
        """<eos>, <unk>, and then the words, the commonest first."""
        return list(self._checked().vocabulary.words)

    @property
    def module_(self) -> nn.Module:
        """Token numbers (batch, time) and a state, to what its `head` takes and the next state."""
        return self._checked().network

    def _write_samples(self, n: int, seed: int, output: Path, **options: Any) -> None:
        if output.suffix.lower() != ".txt":
            check_output(output)
            lines = np.array(self.sample(n, seed=seed, **options))
            write_table(output, InMemoryTable({"text": lines}))
            return
        check_output_file(output)
        with replacing(output) as temporary:
            temporary.write_text("\n".join([*self.sample(n, seed=seed, **options), ""]), "utf-8")

    def _scores(self, X: Any, *names: str) -> list[Numbers]:
        found = sources.find(X, TableOptions.of(self))
        parts = [
            columns_of(x) for source in found for x in self._checked().sums(source, self.layout)
        ]
        return [np.concatenate([part[name] for part in parts]) for name in names]

    def _suffixes(self, X: Any) -> Callable[[Path], Collection[str]]:
        return sources.suffixes_in

    def _recipe(self, X: Any) -> LanguageModelRecipe:
        return LanguageModelRecipe(self, X)
