"""Reading sources into recordings, with a warning that sums up the repairs."""

import mmap
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ncekit.data.options import ReadOptions
from ncekit.data.recordings import Ints, NothingReadError, Numbers, Recording, Skips
from ncekit.data.scratch import write_all
from ncekit.data.series.cases import Cases
from ncekit.data.series.logs import Repairs, clean_log
from ncekit.data.series.parts import split_cases, split_table
from ncekit.data.series.roles import Roles, infer_roles
from ncekit.data.series.selection import WHOLE, Selection
from ncekit.data.series.sources import Source
from ncekit.data.tables import Table, numeric
from ncekit.errors import InputError, warn
from ncekit.progress import progress

# The logs that stay in memory, the largest reading, and the sources that a strict survey tries.
MEMORY_BYTES, MAX_VALUE, MAX_TRIES = 1 << 28, 1e100, 20


@dataclass(frozen=True)
class Indexed:
    """A recording, with the table or the cases that it came from."""

    recording: Recording
    content: Table | Cases
    given: Ints
    """The table's row, or the case's number, for each row that the recording was given."""
    kept: Ints
    """One of those for each row of its log."""
    empty: tuple[Ints, Numbers]
    """Those that have a time and no values, and those times in seconds from the log's start."""

    @property
    def rows(self) -> Ints:
        return self.given[self.kept]


def choose_roles(sources: list[Source], settings: ReadOptions) -> Roles:
    """Infer the columns' roles from the largest usable source."""
    return survey_columns(sources, settings, Skips(strict=True))[0]


def survey_columns(
    sources: list[Source], settings: ReadOptions, skips: Skips
) -> tuple[Roles, dict[str, str]]:
    """Infer the columns' roles from the largest usable source, and say why any has none.

    That source is then kept, so as not to read it twice.
    """
    errors = {}
    for number in sorted(range(len(sources)), key=lambda number: -sources[number].size):
        try:
            content = sources[number].read()
            found = _infer_roles(content, settings)
        except InputError as error:
            errors[sources[number].name] = error
            if skips.strict and len(errors) == MAX_TRIES:
                break
        else:
            sources[number] = replace(sources[number], read=[content].pop)
            return found
    for name, cause in errors.items():
        with skips.tolerating(name):
            raise cause
    raise NothingReadError


def _infer_roles(content: Table | Cases, settings: ReadOptions) -> tuple[Roles, dict[str, str]]:
    if isinstance(content, Cases):
        longest, ignored = max(content.values, key=len), numeric.split_names(settings.ignore)
        content = Table.from_columns(content.name, dict(enumerate(longest.T)), named=False)
        wanted = numeric.split_names(settings.columns) or content.header
        settings = replace(settings, columns=[x for x in wanted if x not in ignored])
    if not len(content):
        raise InputError(f"{content.name}: has no rows. Give a series.")
    try:
        return infer_roles(content, settings)
    except InputError:
        content.announce()  # What was passed over may be the cause.
        raise


def read(
    sources: Sequence[Source], roles: Roles, rate: float, skips: Skips, chosen: Selection = WHOLE
) -> Iterator[Indexed]:
    """Yield each source's recordings. Rows with no time column are 1 / `rate` apart."""
    repairs: Repairs = Counter()
    count = 0
    with progress("Reading") as update:
        for number, source in enumerate(sources):
            with skips.tolerating(source.name, alone=len(sources) == 1):
                if isinstance(content := source.read(), Table):
                    _report_odd_rows(content, repairs, alone=len(sources) == 1)
                found = list(_split_and_clean(source.name, content, roles, rate, repairs, chosen))
                del content
                count += len(found)
                yield from found
            update((number + 1) / len(sources))
    if not count:
        raise NothingReadError
    if said := [what.replace("{}", f"{times:,}") for what, times in repairs.items() if times]:
        place = sources[0].name if len(sources) == 1 else f"In {len(sources):,} series"
        warn(f"{place}: {'; '.join(said)}.")


def _report_odd_rows(table: Table, repairs: Repairs, alone: bool) -> None:
    """Name the odd rows of a lone table, or count them among the repairs if there are many."""
    if alone:
        table.announce()
        return
    for note, rows in table.notes.items():
        repairs[note.replace("{}", "{} rows")] += len(rows) or 1


def spill_to_disk(recordings: Iterator[Recording]) -> list[Recording]:
    """Collect recordings, and move those past `MEMORY_BYTES` to a mapped temporary file.

    The file vanishes with them.
    """
    kept, places, held = [], {}, 0
    with ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile(prefix="ncekit-"))
        for number, recording in enumerate(recordings):
            log = recording.log
            if (held := held + log.times.nbytes + log.values.nbytes) > MEMORY_BYTES:
                places[number] = (file.tell() // 8, *log.values.shape)
                write_all(file, (log.times, log.values))
                recording = replace(
                    recording, source=replace(log, times=np.zeros(0), values=np.zeros(0))
                )
            kept.append(recording)
        pa.default_memory_pool().release_unused()  # Arrow holds on to what the tables took.
        if not places:
            return kept
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        # Only POSIX promises that a map outlives its deleted file, so the file stays open.
        weakref.finalize(mapping, stack.pop_all().close)
    whole = np.frombuffer(mapping, np.float64)
    for number, (first, rows, width) in places.items():
        times, values = np.split(whole[first : first + rows * (1 + width)], [rows])
        log = replace(
            kept[number].log, times=times, values=values.reshape(rows, width), mapping=mapping
        )
        kept[number] = replace(kept[number], source=log)
    return kept


def _split_and_clean(
    name: str,
    content: Table | Cases,
    roles: Roles,
    rate: float,
    repairs: Repairs,
    chosen: Selection,
) -> Iterator[Indexed]:
    if isinstance(content, Cases):
        parts = split_cases(content, roles)
    else:
        parts = split_table(content, roles, repairs)
    count, header = 0, tuple(content.header) if isinstance(content, Table) and content.named else ()
    for part, rows, values, times, dated in parts:
        if (values > MAX_VALUE).any() or (values < -MAX_VALUE).any():
            raise InputError(f"{name}: has values that are infinite or huge. Make them NaN.")
        times = np.arange(len(rows)) / rate if times is None else times
        if chosen != WHOLE:
            numbers = rows if isinstance(content, Table) else np.arange(len(rows))
            if not (taken := chosen.of(name, numbers, times, dated)).any():
                continue
            rows, values, times = rows[taken], values[taken], times[taken]
        cleaned = clean_log(times, values, repairs)
        if cleaned is None and part == "":  # Rows of nobody's that hold nothing, such as dashes.
            continue
        place = name + (f", recording {part}" if part else "")
        if cleaned is None:
            raise InputError(f"{place}: has no values. See what ncekit inspect finds in it.")
        if empty := np.array(roles.channels)[np.isnan(cleaned.log.values[0])].tolist():
            repairs[f"found no values for {', '.join(empty)} in {{}} recordings"] += 1
        log, origin = cleaned.log, cleaned.origin if dated else None
        log_rate = 1 / log.step if log.step > 0 else rate
        seconds = float(log.times[-1]) + 1 / log_rate
        recording = Recording(name, log, log_rate, seconds, part, origin, columns=header)
        count += 1
        blank = np.flatnonzero(np.isnan(values).all(1) & (times > cleaned.origin))
        yield Indexed(
            recording, content, rows, cleaned.rows, (blank, times[blank] - cleaned.origin)
        )
    if not count:
        where = " within --rows or --between" * (chosen != WHOLE)
        raise InputError(f"{name}: has no rows{where}. Check the file.")
