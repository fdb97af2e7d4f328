"""Where counts go: a table, and a page beside it."""

from collections.abc import Sequence
from pathlib import Path

from ncekit.counting.correction import Correction
from ncekit.counting.search import Cells
from ncekit.counting.tables import tabulate
from ncekit.data.outputs import Columns, InMemoryTable
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.features.destinations import TableOutput
from ncekit.features.spool import SpooledTable
from ncekit.files import check_not_inputs, check_output_file
from ncekit.settings.units import By


class CountOutput(TableOutput):
    """Sums a search's rows as it writes them, and keeps the cells and the sums."""

    cells: Cells
    columns: Columns

    def __init__(
        self, path: Path, by: Sequence[By], classes: Array, corrections: Sequence[Correction | None]
    ) -> None:
        super().__init__(path)
        self.by, self.classes, self.corrections = by, classes, corrections

    @property
    def page(self) -> Path:
        return self.path.with_name(f"{self.path.name}.html")

    @property
    def identity(self) -> str:
        return f"{super().identity} {list(self.by)}"

    def prepare(self, inputs: Sequence[Path]) -> list[Path]:
        targets = super().prepare(inputs)
        if self.page.is_dir():
            raise InputError(f"{self.page}: is a folder, where the page goes. Choose another name.")
        check_output_file(self.page)
        check_not_inputs([self.page], inputs)
        return targets

    def write(self, table: SpooledTable) -> None:
        self.cells = Cells.read(table)
        self.columns = tabulate(self.cells, self.by, self.classes, self.corrections)
        self._write_table(InMemoryTable(self.columns))
