"""Going through each kind of data with the readers that every command uses."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ncekit.data import audio, copies
from ncekit.data.annotations import reading as annotations
from ncekit.data.images import cache as image_cache
from ncekit.data.images import sources as images
from ncekit.data.images.classes import read_image_labels
from ncekit.data.labels import Request, Rows, labelled_rows, read_label_table
from ncekit.data.recordings import Recording, Skips
from ncekit.data.series import indexing, marks
from ncekit.data.series import sources as series
from ncekit.data.series.logs import MIN_GAP
from ncekit.data.series.roles import Roles
from ncekit.data.tables import Table
from ncekit.data.text import sources as text
from ncekit.errors import warn
from ncekit.features.spool import as_dates
from ncekit.inspection.findings import ColumnFindings, FileFindings, Inspection
from ncekit.labelling.examples import locate, without_foreign_times
from ncekit.progress import progress
from ncekit.settings.series import SeriesSettings
from ncekit.settings.tables import TableOptions

IMAGE_SIZE, IMAGE_BYTES, FRAME_SECONDS = 32, 1 << 29, 0.02


@dataclass
class Inspector:
    """Each `read_` method adds one kind's files to `found`."""

    found: Inspection
    settings: SeriesSettings
    skips: Skips
    roles: Roles | None = field(default=None, init=False)

    def read_audio(self, files: Sequence[Path]) -> None:
        recordings = audio.index(files, None, self.skips)
        self.found.files += [
            FileFindings(x.name, "audio", seconds=x.seconds, rate=x.rate) for x in recordings
        ]
        self._note_copies(recordings)

    def read_series(self, files: Sequence[Path]) -> None:
        sources = series.sample(series.find(files, TableOptions.of(self.settings)), self.skips)
        roles, ignored = indexing.survey_columns(sources, self.settings, self.skips)
        self.roles, rows = roles, Counter[str]()
        self.found.columns = ColumnFindings(
            [*roles.time], [*roles.recording], roles.channels, ignored
        )

        def counted() -> Iterator[Recording]:
            for part in indexing.read(sources, roles, 1.0, self.skips):
                name, content = part.recording.name, part.content
                rows[name] = (
                    len(content) if isinstance(content, Table) else rows[name] + len(part.rows)
                )
                yield part.recording

        by_file = defaultdict(list)
        for recording in (recordings := indexing.keep(counted())):
            by_file[recording.name].append(recording)
        self.found.files += [_log_findings(x, rows[name], roles) for name, x in by_file.items()]
        self._note_copies(recordings)

    def read_image(self, files: Sequence[Path]) -> None:
        pictures, first = images.find(files, self.skips), dict[bytes, str]()
        some = image_cache.sample(pictures, IMAGE_SIZE, len(pictures), IMAGE_BYTES)
        if len(some) < len(pictures):
            warn(f"Looked for damage and copies in {len(some):,} of the {len(pictures):,} images.")
        with progress("Reading") as update:
            for numbers, pixels in images.decoded(some, IMAGE_SIZE, self.skips):
                for number, image in zip(numbers, pixels, strict=True):
                    name, _, row = some[number]
                    name += "" if row is None else f", row {row}"
                    if (original := first.setdefault(image_cache.fingerprint(image), name)) != name:
                        self.found.copies[name] = original
                update((numbers[-1] + 1) / len(some))
        counts = Counter(x.name for x in pictures if x.name not in self.skips.causes)
        self.found.files += [FileFindings(name, "image", rows=n) for name, n in counts.items()]

    def read_text(self, files: Sequence[Path]) -> None:
        for source in text.find(files, TableOptions.of(self.settings)):
            with self.skips.tolerating(source.name):
                lines = sum(line[-1] == "\n" for line in source.lines())
                self.found.files.append(FileFindings(source.name, "text", rows=lines))

    def read_labels(self, source: Path, request: Request) -> Rows:
        """Read labels as `probe` would for this data, and check them against the recordings."""
        if self.found.kind == "text":
            return labelled_rows(read_label_table(source, "text", request), request)
        if self.found.kind == "image":
            return read_image_labels(source, request)
        roles = self.roles if self.found.kind == "series" else None
        if roles and not request.recordings and marks.are_inside(source, request.options):
            return marks.read(source, roles, 1.0, request, self.skips)[0]
        labels = annotations.read(source, request, series.SUFFIXES if roles else audio.SUFFIXES)
        if roles:
            named = series.find(
                labels.files, roles.filled(request.options.for_named()), roles.known
            )
            recordings = indexing.keep(
                x.recording for x in indexing.read(named, roles, 1.0, self.skips)
            )
        else:
            recordings = audio.index(labels.files, None, self.skips)
        frame = max(FRAME_SECONDS, *(1 / x.rate for x in recordings))
        locate(labels := without_foreign_times(labels, recordings), recordings, frame)
        return labels

    def _note_copies(self, recordings: Sequence[Recording]) -> None:
        names = [x.name + (f", recording {x.part}" if x.part else "") for x in recordings]
        originals = enumerate(copies.originals(recordings))
        self.found.copies |= {names[copy]: names[n] for copy, n in originals if copy != n}


def _log_findings(recordings: list[Recording], rows: int, roles: Roles) -> FileFindings:
    name, origins = recordings[0].name, [x.origin for x in recordings if x.origin is not None]
    if not roles.time:
        return FileFindings(name, "series", rows, recordings=len(recordings))
    return FileFindings(
        name,
        "series",
        rows,
        seconds=sum(x.seconds for x in recordings),
        rate=float(np.median([x.rate for x in recordings])),
        recordings=len(recordings),
        gaps=sum(int((np.diff(x.log.times) > MIN_GAP * x.log.step).sum()) for x in recordings),
        start=str(as_dates(np.array(min(origins))).item()) if origins else None,
    )
