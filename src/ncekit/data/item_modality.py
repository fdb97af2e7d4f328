"""What images and lines of text share: each frame is a whole item."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ncekit.data.frames import Block, PooledRows
from ncekit.data.modality import Modality
from ncekit.data.recordings import Recording
from ncekit.data.units import Unit
from ncekit.errors import InputError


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
