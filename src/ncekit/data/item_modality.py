"""What images and lines of text share: each frame is a whole item."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ncekit.data.frames import Block, PooledRows, stack
from ncekit.data.modality import Labelled, Modality
from ncekit.data.recordings import Ints, Recording
from ncekit.data.units import Unit
from ncekit.errors import InputError
from ncekit.evaluation.splits import Examples


class ItemModality(Modality):
    """A recording is a file or an array, which may hold many items."""

    PENALTY = 30.0

    def filled(self, unit: Unit) -> Unit:
        if unit.per != "item":
            raise InputError(
                f"There is a row for each {self.ITEM}, and no {unit.per}s. Drop --per and --window."
            )
        return unit

    def rows(
        self, blocks: Iterable[Block], recordings: Sequence[Recording], unit: Unit
    ) -> Iterator[PooledRows]:
        for x in blocks:
            yield PooledRows(x.recording, {"row": x.first + np.arange(x.values.shape[0])}, x.values)

    def gather(self, blocks: Iterable[Block], examples: Examples, unit: Unit) -> Any:
        return stack([block.values for block in blocks])

    def _examples(
        self, labelled: Labelled, rows: Ints, sources: Ints, sketches: Iterable[Any]
    ) -> Examples:
        """Make an example of each of these rows. Copies stay on one side."""
        labels = labelled.labels
        if len(rows) not in labelled.copies:
            labelled.copies[len(rows)] = self.find_copies(list(sketches))
        roles = labels.group, labels.test, labels.sampled
        group, test, sampled = (x if x is None else x[rows] for x in roles)
        ends = np.zeros(len(rows)), np.ones(len(rows))
        examples = Examples(labels.values[rows], rows, rows, *ends, group, test, sources, sampled)
        examples = examples.with_copies(labelled.copies[len(rows)], np.arange(len(rows)))
        if not examples.recording.any():
            raise InputError(
                f"{labels.table.name}: every {self.ITEM} is the same. Label some that differ."
            )
        return examples
