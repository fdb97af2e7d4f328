"""From sources to recordings, with a word on all that was mended."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ncekit.data.recordings import Ints, Log, Numbers, Recording, Skips
from ncekit.data.series import clock
from ncekit.data.series.cases import Cases
from ncekit.data.series.logs import Mends, mend
from ncekit.data.series.roles import Roles, check_width, groups, infer
from ncekit.data.series.sources import Source
from ncekit.data.tables import Table, numeric
from ncekit.errors import InputError, warn
from ncekit.progress import progress
from ncekit.settings.series import SeriesSettings

MEMORY_BYTES, MAX_VALUE = 1 << 28, 1e100


@dataclass(frozen=True)
class Found:
    recording: Recording
    content: Table | Cases
    rows: Ints
    """The table's row, or the case's number, for each row of the recording's log."""


def choose_roles(sources: list[Source], settings: SeriesSettings) -> Roles:
    """From the largest source that can be read, which is then kept so as not to read it twice."""
    order = sorted(range(len(sources)), key=lambda number: -sources[number].size)
    for number in order[:-1]:
        with suppress(InputError):
            content = sources[number].read()
            break
    else:
        content = sources[number := order[-1]].read()
    sources[number] = replace(sources[number], read=[content].pop)
    if isinstance(content, Cases):
        content = Table.of_numbers(content.name, max(content.values, key=len))
        wanted = numeric.names(settings.columns) or content.header
        settings = replace(
            settings, columns=[x for x in wanted if x not in numeric.names(settings.ignore)]
        )
    if not len(content):
        raise InputError(f"{content.name}: has no rows. Give a series.")
    return infer(content, settings)


def read(sources: Sequence[Source], roles: Roles, rate: float, skips: Skips) -> Iterator[Found]:
    """Rows with no time column are 1 / `rate` apart."""
    mends: Mends = Counter()
    count = 0
    with progress("Reading") as update:
        for number, source in enumerate(sources):
            with skips.tolerating(source.name, alone=len(sources) == 1):
                found = list(_recordings(source.name, source.read(), roles, rate, mends))
                count += len(found)
                yield from found
            update((number + 1) / len(sources))
    if not count:
        raise InputError(f"None of the {len(sources):,} files could be read. See the causes above.")
    if said := [what.format(f"{times:,}") for what, times in mends.items() if times]:
        place = sources[0].name if len(sources) == 1 else f"In {len(sources):,} series"
        warn(f"{place}: {'; '.join(said)}.")


def keep(recordings: Iterator[Recording]) -> list[Recording]:
    """Past `MEMORY_BYTES`, logs wait in a temporary file, which vanishes with them."""
    kept, places, held = [], {}, 0
    with tempfile.TemporaryFile(prefix="ncekit-") as file:
        for number, recording in enumerate(recordings):
            log = recording.log
            if (held := held + log.times.nbytes + log.values.nbytes) > MEMORY_BYTES:
                places[number] = (file.tell() // 8, *log.values.shape)
                file.writelines([log.times.tobytes(), log.values.tobytes()])
                recording = replace(recording, source=Log(np.zeros(0), np.zeros(0), log.step))
            kept.append(recording)
        file.flush()
        whole = np.asarray(np.memmap(file, np.float64, "r")) if places else np.zeros(0)
    for number, (first, rows, width) in places.items():
        times, values = np.split(whole[first : first + rows * (1 + width)], [rows])
        log = Log(times, values.reshape(rows, width), kept[number].log.step)
        kept[number] = replace(kept[number], source=log)
    return kept


def _recordings(
    name: str, content: Table | Cases, roles: Roles, rate: float, mends: Mends
) -> Iterator[Found]:
    parts = _cases(content, roles) if isinstance(content, Cases) else _trials(content, roles, mends)
    count = 0
    for part, rows, times, values, dated in parts:
        if np.fmax.reduce(np.abs(values), None, initial=0) > MAX_VALUE:
            raise InputError(f"{name}: has values that are infinite or huge. Make them NaN.")
        mended = mend(np.arange(len(rows)) / rate if times is None else times, values, mends)
        if mended is None:
            raise InputError(
                f"{name}: {'recording ' + part if part else 'it'} has no values. Remove it."
            )
        log = mended.log
        own = 1 / log.step if log.step > 0 else rate
        origin = mended.origin if dated else None
        recording = Recording(name, log, own, float(log.times[-1]) + 1 / own, part, origin)
        count += 1
        yield Found(recording, content, rows[mended.rows])
    if not count:
        raise InputError(f"{name}: has no rows. Remove it.")


Part = tuple[str | None, Ints, Numbers | None, Numbers, bool]


def _cases(cases: Cases, roles: Roles) -> Iterator[Part]:
    many = len(cases.values) > 1 or cases.name.lower().endswith(".ts")
    places = _places(cases.name, cases.values[0].shape, roles)
    for number, case in enumerate(cases.values):
        yield (
            str(number) if many else None,
            np.full(len(case), number),
            None,
            case[:, places],
            False,
        )


def _trials(table: Table, roles: Roles, mends: Mends) -> Iterator[Part]:
    if not len(table):
        return
    channels = roles.channels
    if table.named and roles.unnamed and not all(map(table.has, channels)):
        # The model knows its channels by their places, and this table must show which they are.
        model, roles = roles, infer(table, SeriesSettings(encoding=roles.encoding))
        places = _places(table.name, (len(table), len(roles.channels)), model)
        channels = [roles.channels[place] for place in places]
    elif not table.named:
        places = _places(table.name, (len(table), len(table.header)), roles)
        channels = [table.header[place] for place in places]
    values, moments = numeric.matrix(table, channels), None
    way = list(roles.time) if all(table.has(x) and x not in channels for x in roles.time) else []
    if roles.time and not way:
        way = next(
            iter(clock.candidates(table, [x for x in table.header if x and x not in channels])), []
        )
        mends["took {} tables with no time column to be at the model's rate"] += not way
    if way:
        moments = clock.read(table, way, roles.time_unit, roles.date_order)

    owners = [column for column in roles.recording if table.has(column)]
    codes = groups(table, owners)
    if moments is not None and not owners and (restarts := _restarts(moments.seconds)).any():
        mends["began a new recording at each of {} places where time starts again"] += int(
            restarts.sum()
        )
        codes = restarts.cumsum()
    order = codes.argsort(kind="stable")
    pieces = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    names = table.take([rows[0] for rows in pieces]).names(owners) if owners else []
    for number, rows in enumerate(pieces):
        part = names[number] if owners else str(number) if len(pieces) > 1 else None
        which = rows if len(pieces) > 1 else slice(None)
        yield (
            part,
            rows,
            moments and moments.seconds[which],
            values[which],
            bool(moments and moments.dated),
        )


def _places(name: str, shape: tuple[int, ...], roles: Roles) -> list[int]:
    """Where the channels are, among columns with no names."""
    check_width(name, shape[1], shape[0])
    if shape[1] == len(roles.channels) != roles.unnamed:
        return list(range(shape[1]))
    if shape[1] != roles.unnamed:
        raise InputError(
            f"{name}: has {shape[1]} channels, and the model has {len(roles.channels)}. "
            "Give the same channels, as (time, channels)."
        )
    return list(map(int, roles.channels))


def _restarts(times: Numbers) -> Ints:
    """1 where a long rising run ends and the clock goes back to its start, if it always does."""
    back = np.flatnonzero(np.diff(times) < 0) + 1
    marks = np.zeros(len(times), np.int64)
    if 0 < len(back) < len(times) / 8:
        reach = np.median(times[back - 1]) - times[0]
        marks[back] = (np.abs(times[back] - times[0]) < 0.02 * reach).all()
    return marks
