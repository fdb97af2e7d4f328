"""Text as a kind of data."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from ncekit import catalogue
from ncekit.data.copies import Copies
from ncekit.data.findings import FileFindings, Inspection
from ncekit.data.frames import Block
from ncekit.data.labels.entries import Spot, text_key
from ncekit.data.labels.table import LabelRequest, LabelTable, labelled_rows, read_label_table
from ncekit.data.modality import Modality
from ncekit.data.options import DEFAULT_OPTIONS, ModalitySettings, TableOptions
from ncekit.data.recordings import Ints, Recording, Skips
from ncekit.data.text import copies, sources
from ncekit.errors import InputError
from ncekit.outputs.report.previews import Place, Preview, View
from ncekit.outputs.tables import Columns
from ncekit.progress import progress

# Where the lines are uncounted, the progress bar takes it that so many remain.
USUAL_LINES = 100_000
LINES_AT_ONCE, CONTEXT_LINES = 1024, 2


class HeldLines(sources.TextRows):
    """Rows that are each one stripped string."""


class Text(Modality, tag="text"):
    """A recording's source is a file, a table's column or a list, and each line is an item."""

    NOUN, ITEM, SUFFIXES, CLASSIC = "text", "line", sources.SUFFIXES, "tf-idf"
    KEY = "text"
    PRETRAINED = "hf:intfloat/e5-small-v2+hf:sentence-transformers/all-MiniLM-L6-v2"
    MULTILINGUAL = (
        "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
        "+hf:ibm-granite/granite-embedding-107m-multilingual"
    )
    METHOD, CLASSIC_LEADS = "word2vec", True
    REFITS = True
    SETTINGS = "tokens", "keep_case", "layout"

    @classmethod
    def inspect(
        cls, files: list[Path], settings: ModalitySettings, skips: Skips, found: Inspection
    ) -> Self:
        for recording in cls.from_data(settings, files, skips)[1]:
            with skips.tolerating(recording.name):
                lines = sum(line[-1] == "\n" for line in recording.source.lines())
                found.files.append(FileFindings(recording.name, cls.name(), rows=lines))
        return cls()

    @classmethod
    def suffixes_in(cls, folder: Path) -> Collection[str]:
        return sources.suffixes_in(folder)

    def pretrained_for(self, recordings: Sequence[Recording]) -> str:
        english = catalogue.joined_names(self.PRETRAINED)[-1]
        is_english = catalogue.find(catalogue.IS_ENGLISH)(recordings, english)
        return self.PRETRAINED if is_english else self.MULTILINGUAL

    def files(self, data: Any) -> list[Path]:
        return [
            x.path for x in sources.find(data, DEFAULT_OPTIONS) if isinstance(x, sources.TextFile)
        ]

    def index(self, data: Any, skips: Skips, options: TableOptions) -> list[Recording]:
        return [Recording(source.name, source, 1.0, 1.0) for source in sources.find(data, options)]

    def fingerprint(self, recording: Recording) -> str | None:
        """Text is known by its lines, so that the same lines in another file share the cache."""
        source, digest = recording.source, hashlib.sha256()
        if isinstance(source, sources.TextFile) and not source.path.is_file():
            return None  # A pipe can be read only once.
        try:
            lines = source.lines()
            while some := list(islice(lines, LINES_AT_ONCE)):
                digest.update("\0".join(map(str, some)).encode(errors="replace") + b"\0")
        except InputError:
            return None
        return digest.hexdigest()

    def sketch(self, recording: Recording, row: int = 0, most: float = np.inf) -> Any:
        is_in_memory = isinstance(recording.source, sources.TextRows)
        return copies.sketch((recording if is_in_memory else self.held(recording)).source.rows[row])

    def find_copies(self, sketches: Sequence[Any]) -> Copies:
        return copies.find(sketches)

    def previews(self, recording: Recording, places: Sequence[Place]) -> list[Preview]:
        return [Preview.of_text(spot.name) for spot in self.spots(recording, places)]

    def view(self, recording: Recording, place: Place) -> View:
        first, last = max(0, place.row - CONTEXT_LINES), place.row + CONTEXT_LINES
        lines = self.held(recording).source.rows[first : last + 1]
        return View.of_text(lines, place.row - first)

    def held(self, recording: Recording) -> Recording:
        if isinstance(source := recording.source, HeldLines):
            return recording
        lines = list(sources.whole_lines(source.lines()))
        return replace(recording, source=HeldLines(source.name, lines))

    def spots(self, recording: Recording, places: Sequence[Place]) -> list[Spot]:
        if isinstance(recording.source, HeldLines):
            return [Spot(text_key(str(recording.source.rows[x.row]))) for x in places]
        wanted = {place.row for place in places}
        lines = islice(sources.whole_lines(recording.source.lines()), max(wanted, default=-1) + 1)
        found = {row: line for row, line in enumerate(lines) if row in wanted}
        return [Spot(text_key(found.get(place.row, ""))) for place in places]

    def contents(self, recording: Recording, rows: Ints) -> Columns:
        lines = self.held(recording).source.rows
        return {"text": np.array([lines[x].encode(errors="replace").decode() for x in rows], "O")}

    def names(self, recording: Recording) -> Iterable[str]:
        return map(text_key, self.held(recording).source.rows)

    def named(self, names: Sequence[str], skips: Skips, options: TableOptions) -> list[Recording]:
        return [Recording("the labels", HeldLines("the labels", names), 1.0, 1.0)]

    def blocks(
        self,
        recordings: Sequence[Recording],
        skips: Skips,
        compute: Callable[[sources.Source], Iterable[Any]],
    ) -> Iterator[Block]:
        """Embed the text. `compute` gives rows for a source's lines."""
        with progress("Embedding") as update:
            for number, recording in enumerate(recordings):
                with skips.tolerating(recording.name, alone=len(recordings) == 1):
                    done, total = 0, self.count_lines(recording)
                    for values in compute(recording.source):
                        yield Block(number, done, values)
                        done += values.shape[0]
                        part = done / (total or done + USUAL_LINES)
                        update((number + part) / len(recordings), f"line {done:,}")

    def count_lines(self, recording: Recording) -> int | None:
        """Count them for the progress bar, if that is quick beside embedding them."""
        return None

    def inline_labels(
        self, source: Any, request: LabelRequest, skips: Skips, known: Sequence[Recording]
    ) -> tuple[LabelTable, list[Recording]]:
        """There is one recording, with a line for each row of the labels."""
        labels = labelled_rows(read_label_table(source, "text", request), request)
        labels = labels.by_item(list(map(text_key, labels.table.cells("text"))))
        lines = sources.TextRows(labels.table.name, sources.text_column(labels.table))
        return labels, [Recording(lines.name, lines, 1.0, 1.0)]
