"""Splitting one table, or one set of cases, into recordings with the model's channels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ncekit.data.options import ReadOptions
from ncekit.data.recordings import Ints, Numbers
from ncekit.data.series import clock, keys
from ncekit.data.series.cases import Cases
from ncekit.data.series.logs import Repairs
from ncekit.data.series.roles import Roles, check_width, infer_roles
from ncekit.data.spelling import prose_list
from ncekit.data.tables import Table, numeric
from ncekit.errors import InputError


class Part(NamedTuple):
    """One recording's rows, before they are cleaned."""

    name: str | None
    rows: Ints
    """The table's row, or the case's number, for each row of `values`."""
    values: Numbers
    times: Numbers | None = None
    dated: bool = False


def split_cases(cases: Cases, roles: Roles) -> Iterator[Part]:
    """Yield each case as a recording."""
    many = len(cases.values) > 1 or cases.name.lower().endswith(".ts")
    places = channel_indices(cases.name, cases.values[0].shape, roles)
    for number, case in enumerate(cases.values):
        yield Part(str(number) if many else None, np.full(len(case), number), case[:, places])


def split_table(table: Table, roles: Roles, repairs: Repairs) -> Iterator[Part]:
    """Split a table into recordings, by its key columns or where its clock starts again."""
    if not len(table):
        return
    channels, roles = match_channels(table, roles)
    values, moments = numeric.matrix(table, channels), None
    others = [x for x in table.header if x and x not in channels]
    way = list(roles.time) if all(table.has(x) and x not in channels for x in roles.time) else []
    if roles.time and not way:
        way = next(iter(clock.candidates(table, others)), [])
        repairs["took {} tables with no time column to be at the model's rate"] += not way
    if way:
        moments = clock.read(table, way, roles.time_unit, roles.date_order)
        repairs[moments.assumption] += bool(moments.assumption)

    owners = [column for column in roles.recording if table.has(column)]
    if roles.finds_keys and moments is not None:
        used = set(map(table.find, channels + way))
        free = [x for x in others if table.find(x) not in used]
        if (found := keys.complete_keys(table, owners, free, moments.seconds)) != owners:
            repairs[f"made a recording for each {prose_list(owners := found)}"] += 1
    codes = keys.recording_codes(table, owners)
    for key in (x for x in owners if keys.is_written_once(table, x)):
        repairs[f"took each value of {key} to hold for the empty cells below it"] += 1
    if moments is not None and not owners and (restarts := _restarts(moments.seconds)).any():
        codes = restarts.cumsum()
        repairs["began a new recording at each of {} places where time starts again"] += codes[-1]
    pieces = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    del codes
    names = table.take([rows[0] for rows in pieces]).names(owners) if owners else []
    for number, rows in enumerate(pieces):
        part = names[number] if owners else str(number) if len(pieces) > 1 else None
        which = rows if len(pieces) > 1 else slice(None)
        timing = () if moments is None else (moments.seconds[which], moments.dated)
        yield Part(part, rows, values[which], *timing)


def match_channels(table: Table, roles: Roles) -> tuple[list[str], Roles]:
    """Return the table's names for the model's channels, and the roles of its other columns."""
    if table.named and roles.unnamed and not all(map(table.has, roles.channels)):
        # The model knows its channels by their places, and this table must show which they are.
        settings = ReadOptions(encoding=roles.encoding, date_order=roles.date_order)
        inferred, _ = infer_roles(table, settings)
        places = channel_indices(table.name, (len(table), len(inferred.channels)), roles)
        return [inferred.channels[place] for place in places], inferred
    if not table.named:
        places = channel_indices(table.name, (len(table), len(table.header)), roles)
        return [table.header[place] for place in places], roles
    return roles.channels, roles


def channel_indices(name: str, shape: tuple[int, ...], roles: Roles) -> list[int]:
    """Return the indices of the model's channels among columns that have no names."""
    if shape[1] == len(roles.channels) != roles.unnamed:
        return list(range(shape[1]))
    if shape[1] != roles.unnamed:
        check_width(name, shape[1], shape[0])
        raise InputError(
            f"{name}: has {shape[1]} channels, and the model has {len(roles.channels)}. "
            "Give the same channels, as (time, channels)."
        )
    return list(map(int, roles.channels))


def _restarts(times: Numbers) -> Ints:
    """Mark with 1 each row where a long rising clock goes back to its start, if it always does."""
    back = np.flatnonzero(np.diff(times) < 0) + 1
    marks = np.zeros(len(times), np.int64)
    if 0 < len(back) < len(times) / 8:
        reach = np.median(times[np.maximum(back - 2, 0)]) - times[0]
        marks[back] = (np.abs(times[back] - times[0]) < 0.02 * reach).all()
    return marks
