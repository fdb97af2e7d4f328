"""What word vectors and sentence encoders do alike: give each line of text a vector."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ncekit import processes
from ncekit.data.outputs import Columns
from ncekit.data.recordings import Floats, Ints, Skips
from ncekit.data.text import sources
from ncekit.data.text.numbering import END, Numberer
from ncekit.data.text.sources import Line
from ncekit.data.text.vocabulary import Vocabulary
from ncekit.encoders.base import ItemModel
from ncekit.evaluation.words import WordMetrics
from ncekit.features.destinations import TableOutput
from ncekit.features.passes import Parts, ResumablePass, Written
from ncekit.features.spool import Place
from ncekit.nn.sentences import sums
from ncekit.progress import progress
from ncekit.settings.tables import TableOptions

Lookup = Callable[[Ints], Tensor]


@dataclass(frozen=True)
class TextEncoder(ItemModel):
    FADINGS: ClassVar[tuple[float, ...]]
    """For each sum of a line's word vectors, a word's weight over that of the word before."""
    METRICS, ITEM = WordMetrics, "line"

    vocabulary: Vocabulary
    options: TableOptions

    @property
    def width(self) -> int:
        return int(next(self.vectors([])).shape[1])

    def words(self) -> list[str]:
        return self.vocabulary.words

    def reading(self, options: TableOptions) -> Self:
        return self if options == self.options else replace(self, options=options)

    def reader(self, trained: bool) -> tuple[Numberer, Lookup]:
        """From text to numbers, and from those to word vectors."""
        raise NotImplementedError

    def finish(self, totals: Tensor) -> Tensor:
        """From (lines, fadings, width) to embeddings."""
        raise NotImplementedError

    @torch.no_grad()
    def vectors(self, lines: Iterable[Line], trained: bool = True) -> Iterator[Floats]:
        """A row for every line, however long, and for blank ones too."""
        numberer, lookup = self.reader(trained)
        done = earlier = 0
        carried: Tensor | float = 0.0
        for block in numberer.blocks(lines):
            ids, rows = block.ids[block.ids != END], block.rows[block.ids != END] - done
            lengths = np.bincount(rows, minlength=block.lines - done + 1)
            distinct, which = np.unique(ids, return_inverse=True)
            given = torch.from_numpy(which), torch.from_numpy(lengths)
            totals = sums(lookup(distinct), *given, self.FADINGS, earlier)
            totals[0] += carried
            earlier = int(lengths[-1]) + earlier * (len(lengths) == 1)
            carried, done = totals[-1], block.lines
            yield self.finish(totals[:-1]).numpy()

    def rows(self, data: Any) -> Floats:
        found = sources.find(data, self.options)
        return np.concatenate([rows for source in found for rows in self.vectors(source.lines())])

    def write(
        self,
        data: Any,
        output: Path,
        columns: Callable[[Floats], Columns],
        identity: str,
        strict: bool,
        resume: bool,
    ) -> Written:
        identity += self.digest() + repr(self.options)
        found = sources.find(data, self.options)
        return write_lines(
            data,
            found,
            output,
            lambda x: map(columns, self.vectors(x.lines())),
            identity,
            strict,
            resume,
        )


def write_lines(
    data: Any,
    found: list[sources.Source],
    output: Path,
    columns: Callable[[sources.Source], Iterable[Columns]],
    identity: str | None,
    strict: bool,
    resume: bool,
) -> Written:
    """Pass once over the sources that were `found` in `data`, and number the rows of each."""
    skips, files = Skips(strict), {x.path: x for x in found if isinstance(x, sources.File)}

    def parts(own: list[sources.Source]) -> Parts:
        with progress("Embedding") as update:
            for number, source in enumerate(own):
                with skips.tolerating(source.name, alone=len(found) == 1):
                    done = 0
                    for values in columns(source):
                        count = len(next(iter(values.values())))
                        yield number, {"row": np.arange(done, done := done + count)} | values
                        update((number + 1 - 1 / (1 + done / 1e5)) / len(own), f"line {done:,}")

    def work(batch: list[Any]) -> tuple[list[Place], Parts]:
        own = [files[path] for path in batch] if files else batch
        # Under torchrun, one process is enough.
        return [Place(x.name) for x in own], parts(own if processes.current().writes else [])

    paths = [x.path for x in found if isinstance(x, sources.File)]
    archive = ResumablePass(data if paths else found, paths, identity)
    return archive.write(work, TableOutput(output), skips, resume)
