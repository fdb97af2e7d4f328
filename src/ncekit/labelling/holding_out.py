"""Choosing what a probe holds out whole, where the user names no group."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ncekit.data.labels.groups import Grouping, find_groupings
from ncekit.data.labels.reading import Labels
from ncekit.data.labels.table import LabelRequest
from ncekit.errors import InputError
from ncekit.labelling.task import Candidate, Task

MakeTask = Callable[[Labels, str | None], Task[Any]]
"""From labels, and the name of the column that gave their groups."""


def strictest_task(
    make: MakeTask, labels: Labels, request: LabelRequest, candidates: Collection[Candidate]
) -> tuple[Task[Any], str]:
    """Hold out by the column that gives the lowest score, of those that group the rows.

    Returns the task, and a sentence on whom its score holds for, if a column bears on that.
    """
    if request.group or request.no_group:
        return make(labels, request.group), ""
    groupings = find_groupings(labels, request.target)
    if (test := labels.test) is not None and test.any() and not test.all():
        shared = (x for x in groupings if x.is_named and {*x.groups[test]} & {*x.groups[~test]})
        return make(labels, None), _for_known(
            next(shared, None), "the split has some on both sides"
        )

    tasks = {}
    for grouping in (x for x in groupings if x.is_testable):
        grouped = replace(labels, group=grouping.groups)
        with suppress(InputError):  # Copies or long recordings may leave too few groups.
            tasks[grouping.column] = make(grouped, grouping.column)
    untested = next((x for x in groupings if x.is_named and x.column not in tasks), None)
    caveat = _for_known(untested, "holding one out would lose its class")
    if not tasks:
        return make(labels, None), caveat
    column = next(iter(tasks))
    if len(tasks) > 1:
        column = min(tasks, key=lambda name: tasks[name].leniency(candidates))
    others = f", the strictest of {', '.join(tasks)}" * (len(tasks) > 1)
    said = (
        f"Each {column} was held out whole{others}, so the score is for a new {column}. "
        "For the score on those that you labelled, add --no-group."
    )
    return tasks[column], f"{said} {caveat}".strip()


def _for_known(grouping: Grouping | None, cause: str) -> str:
    if grouping is None:
        return ""
    return f"The score isn't for a new {grouping.column}, since {cause}."
