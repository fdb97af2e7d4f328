"""What images and lines of text share: each frame is a whole item."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ncekit.data.frames import Block, stack
from ncekit.data.labels import LabelledRows as LabelRows
from ncekit.data.pooling import PooledRows
from ncekit.data.recordings import Ints, Recording
from ncekit.errors import InputError
from ncekit.evaluation.splits import Examples
from ncekit.modalities.base import Modality
from ncekit.settings.units import Unit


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
        self, labels: LabelRows, rows: Ints, sources: Ints, contents: Sequence[Hashable]
    ) -> Examples:
        """Make an example of each of these rows. Those with equal `contents` stay on one side."""
        seen = dict[Hashable, int]()
        originals = np.array([seen.setdefault(content, len(seen)) for content in contents])
        if len(seen) < 2:
            raise InputError(
                f"{labels.table.name}: every {self.ITEM} is the same. Label some that differ."
            )
        roles = labels.group, labels.test, labels.sampled
        group, test, sampled = (x if x is None else x[rows] for x in roles)
        ends = np.zeros(len(rows)), np.ones(len(rows))
        return Examples(labels.values[rows], rows, originals, *ends, group, test, sources, sampled)
