"""The labels table, with a journal of the page's decisions that guards them against other writers.

A spreadsheet that was opened before some decisions, and saves after them, writes a table without
them. So whenever the table changes, the latest decisions that it shows no trace of are made again.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ncekit.data.labels.entries import Entry, Spot
from ncekit.data.labels.file import LabelsFile, Naming
from ncekit.data.recordings import file_stamp
from ncekit.errors import InputError
from ncekit.outputs.files import replacing

SETTLING, MAX_WAITS = 0.15, 20
"""The seconds for which another program must have left the table alone, and how often to wait."""


class Change(NamedTuple):
    before: Entry | None
    after: Entry


Decision = list[Change]


class Ledger:
    """Every method that returns has its work on disk. One that fails has changed nothing."""

    def __init__(self, file: LabelsFile, naming: Naming, is_data: Callable[[Spot], bool]) -> None:
        self.file, self._naming, self._is_data = file, naming, is_data
        real = file.path.resolve()
        self._journal = real.with_name(f".{real.name}.journal")
        self.decisions = dict(enumerate(_read_journal(self._journal) if real.exists() else []))
        self.restored: list[int] = []
        """The decisions that were last put back."""
        self._next = len(self.decisions)
        self._stamp: tuple[int, int] | None = file.stamp
        self._write_journal()
        self._restore()

    def refresh(self) -> bool:
        """Take in what other programs have done to the table, and tell if they did anything."""
        path = self.file.path
        if (stamp := file_stamp(path)) == self._stamp:
            return False
        for _ in range(MAX_WAITS):
            time.sleep(SETTLING)
            if stamp == (stamp := file_stamp(path)):
                break
        if not stamp[0] and self._stamp is not None:  # It was removed, or emptied.
            self._save()
            return False
        (file := LabelsFile(path, self._naming)).check_one_class()
        self.file = file
        self._stamp = self.file.stamp
        self._restore()
        return True

    def record(self, decision: Decision) -> int:
        """Make these changes, and return the decision's number."""
        for change in decision:
            self.file.replace(*change)
        self._save()
        self.decisions[number := self._next] = decision
        self._next += 1
        with suppress(OSError), self._journal.open("ab") as journal:
            journal.write(_encoded(decision))
        return number

    def undo(self, numbers: Sequence[int]) -> None:
        """Take back these decisions, but not what has been changed again since."""
        changes = [x for number in sorted(numbers) for x in self.decisions.get(number, ())]
        undone = 0
        for before, after in reversed(changes):
            if after in self.file.at(after.spot):
                self.file.replace(after, before)
                undone += 1
        if not undone:
            raise InputError("That label has been changed since, so it can't be undone.")
        self._save()
        self.decisions = {n: x for n, x in self.decisions.items() if n not in set(numbers)}
        self.restored = [number for number in self.restored if number in self.decisions]
        self._write_journal()

    def _save(self) -> None:
        try:
            self.file.save()
            self._stamp = self.file.stamp
        except InputError:
            self._stamp = None  # What is in memory is no longer the table, so read that again.
            raise

    def _restore(self) -> None:
        entries, lost = self.file.entries, []
        ours = {x for decision in self.decisions.values() for change in decision for x in change}
        theirs = [entry for entry in entries if entry.chosen and entry not in ours]
        for number, decision in reversed(self.decisions.items()):
            if self._proves(decision[0], theirs):
                break
            # A renaming that shows anywhere was seen, and other rows were changed back on purpose.
            if len(decision) == 1 or not any(x in self.file.at(x.spot) for _, x in decision):
                lost.append(number)
        restored = [number for number in reversed(lost) if self._repeat(self.decisions[number])]
        if self.file.entries != entries:
            self._save()
            self.restored = restored

    def _proves(self, change: Change, theirs: list[Entry]) -> bool:
        """Whether the table was read after this change, as it has what only the page writes.

        A label proves nothing, since someone may have typed the same. `theirs` are the page's rows
        that have been edited elsewhere, perhaps in their times.
        """
        before, (spot, _, chosen) = change
        if before and before.chosen == chosen:
            return False
        moved = (x for x in theirs if x.label and x.spot.overlaps(spot))
        return any(row.chosen == chosen for row in (*self.file.at(spot), *moved))

    def _repeat(self, decision: Decision) -> bool:
        """Make a decision again, where the table is still as it was before."""
        is_repeated = False
        for before, after in decision:
            rows = self.file.at((before or after).spot)
            is_as_before = before in rows if before else not any(row.label for row in rows)
            if is_as_before and (before or self._is_data(after.spot)):
                self.file.replace(before, after)
                is_repeated = True
        return is_repeated

    def _write_journal(self) -> None:
        if not (self.decisions or self._journal.exists()):
            return
        with suppress(InputError), replacing(self._journal) as temporary:
            temporary.write_bytes(b"".join(map(_encoded, self.decisions.values())))


# JSON has no infinity, so a spot that runs to the end has null there.
_Stored = tuple[tuple[str, str, float, float | None], str, str]


def _encoded(decision: Decision) -> bytes:
    return msgspec.json.encode(decision) + b"\n"


def _read_journal(path: Path) -> list[Decision]:
    def entry(stored: _Stored) -> Entry:
        (name, part, start, end), label, chosen = stored
        return Entry(Spot(name, part, start, math.inf if end is None else end), label, chosen)

    decisions = []
    with suppress(OSError, msgspec.DecodeError):  # A kill may have cut the last line short.
        for line in path.read_bytes().splitlines():
            changes = msgspec.json.decode(line, type=list[tuple[_Stored | None, _Stored]])
            decisions.append([Change(old and entry(old), entry(new)) for old, new in changes])
    return decisions
