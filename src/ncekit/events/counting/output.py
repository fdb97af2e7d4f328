"""Where counts go: a table, and a page beside it."""

from collections.abc import Sequence
from pathlib import Path

from ncekit.data.units import By
from ncekit.encoders.passes.destinations import TableOutput
from ncekit.encoders.passes.spool import SpooledTable
from ncekit.evaluation.intervals import Array
from ncekit.events.counting.cells import Cells, tabulate
from ncekit.events.counting.correction import Correction
from ncekit.outputs.output import Output, page_beside
from ncekit.outputs.tables import Columns, InMemoryTable


class CountOutput(TableOutput):
    """Sums a search's rows as it writes them, and keeps the cells and the sums."""

    cells: Cells
    columns: Columns
    page: Output

    def __init__(
        self,
        path: Path,
        overwrite: bool,
        by: Sequence[By],
        classes: Array,
        corrections: Sequence[Correction | None],
    ) -> None:
        super().__init__(path, overwrite)
        self.by, self.classes, self.corrections = by, classes, corrections

    @property
    def identity(self) -> str:
        return f"{super().identity} {list(self.by)}"

    def claim(self, inputs: Sequence[Path], resume: bool) -> None:
        super().claim(inputs, resume)
        self.page = Output.claim(page_beside(self.path), self.overwrite, inputs)

    def write(self, table: SpooledTable) -> None:
        self.cells = Cells.read(table)
        self.columns = tabulate(self.cells, self.by, self.classes, self.corrections)
        self._write_table(InMemoryTable(self.columns))
