"""One run of the page: the labels, the classes, and what to show next."""

import math
import time
from collections import Counter
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from ncekit.data.labels.entries import Entry, Spot
from ncekit.data.labels.table import (
    BACKGROUND,
    BY_MODEL,
    MAX_CLASSES,
    MIN_SAMPLE,
    PREDICTED,
    RANDOM,
    SIMILAR,
    SUGGESTED,
    class_named,
)
from ncekit.errors import InputError
from ncekit.evaluation.intervals import Array
from ncekit.labelling.picking import ROUND, TILE, Guesser, Guesses, Picker
from ncekit.labelling.review import messages
from ncekit.labelling.review.ledger import Change, Ledger
from ncekit.labelling.review.messages import Ask, Item, Mark, Queue, Reply
from ncekit.labelling.workspace import Claims, Workspace
from ncekit.outputs.report.previews import Place

MISTAKES = "mistakes"
MAX_WINDOWS, MAX_MARKS = 8, 40
"""A label of up to so many windows is shown whole, and so many other labels are drawn."""


class Session:
    """All tabs share it, and take turns. Each request first looks for changes to the table."""

    def __init__(self, workspace: Workspace, ledger: Ledger, output: Path) -> None:
        self.workspace, self._ledger, self.output = workspace, ledger, output
        self._classes = [BACKGROUND] if workspace.unit.per == "window" else []
        self._skipped, self._settled = set[int](), set[int]()
        self._renames = dict[int, tuple[str, str]]()
        self._count()
        self._queues = Queues(guesser := Guesser(workspace))
        self.trainer = Trainer(guesser, self.claims)

    def summary(self) -> messages.Summary:
        problem, trainer = "", self.trainer
        try:
            self.refresh()
        except InputError as error:
            problem = str(error)
        is_training, latest = trainer.is_busy, trainer.latest
        guesses, predicted, workspace = latest.guesses, Counter[str](), self.workspace
        if guesses.likeliest is not None:
            counts = np.bincount(guesses.likeliest[self._is_open], minlength=len(guesses.classes))
            predicted.update(dict(zip(guesses.classes, counts.tolist(), strict=True)))
        score = None
        if accuracy := guesses.accuracy:
            score = messages.Score(**vars(accuracy), labels=guesses.tested, is_fair=guesses.is_fair)
        is_windows = workspace.unit.per == "window"
        return messages.Summary(
            table=str(self._ledger.file.path),
            output=str(self.output),
            source=workspace.part.encoder.title,
            noun="window" if is_windows else workspace.encoder.modality.ITEM,
            items=int(workspace.offered.sum()),
            labels=self._counts.total(),
            sampled=self._sampled,
            enough_sampled=MIN_SAMPLE,
            skipped=len(self._skipped),
            mistakes=int(np.isfinite(self._ranks(Queue("mistakes"))).sum()),
            classes=[messages.Class(x, self._counts[x], predicted[x]) for x in self._classes],
            score=score,
            is_training=is_training,
            training_seconds=latest.seconds,
            restored=self._ledger.restored,
            problem=problem or trainer.error,
        )

    def next(self, ask: Ask) -> Reply:
        self._check(ask)
        with suppress(InputError):  # The summary says what is wrong.
            self.refresh()
        return self._reply(ask)

    def decide(self, ask: messages.Decide) -> Reply:
        self._check(ask, ask.item)
        self.refresh()
        spot, old = self.workspace.items.spots[ask.item], self.claims.get(ask.item)
        if (now := old.label if old else "") != ask.seen:
            what = f"labelled {now}" if now else "cleared"
            raise InputError(f"This one has just been {what} elsewhere. Choose again to change it.")
        label = self._class(ask.label)
        old = old or next((x for x in self._ledger.file.at(spot) if not x.label), None)
        spot = old.spot if old else spot
        spot = self._moved(ask.item, spot, *ask.span) if ask.span else spot
        old = old if old and (old.spot == spot or old.spot.overlaps(spot)) else None
        # A correction keeps its row's origin, and so does a row with the user's own words there.
        is_kept = old and (old.label or old.chosen not in ("", *BY_MODEL))
        chosen = old.chosen if old and is_kept else ask.queue.kind.replace(MISTAKES, SUGGESTED)
        number = self._ledger.record([Change(old, Entry(spot, label, chosen))])
        if ask.queue.kind == MISTAKES or ask.span:
            self._settled.add(ask.item)
        self._skipped.discard(ask.item)
        self._changed()
        return self._reply(ask, number, label)

    def skip(self, ask: messages.Skip) -> Reply:
        self._check(ask, ask.item)
        self._skipped.add(ask.item)
        self._changed()
        return self._reply(ask)

    def undo(self, ask: messages.Undo) -> Reply:
        self._check(ask, ask.item)
        if ask.decisions:
            self.refresh()
            self._ledger.undo(ask.decisions)
        for old, new in (self._renames.pop(x) for x in ask.decisions if x in self._renames):
            self._rename(new, old)
        self._skipped -= {ask.item}
        self._settled -= {ask.item}
        self._changed()
        return self._reply(ask)

    def name_class(self, ask: messages.NameClass) -> Reply:
        """Add a class, or rename one. The name of another class merges the two."""
        self._check(ask)
        self.refresh()
        name, number = self._class(ask.name, apart=ask.old), None
        if ask.old is None:
            self._classes += [name] * (name not in self._classes)
            return self._reply(ask, label=name)
        rows = [x for x in self._ledger.file.entries if x.label and x.label == ask.old != name]
        if rows:
            number = self._ledger.record([Change(x, x._replace(label=name)) for x in rows])
        if number is not None and name not in self._classes:
            self._renames[number] = ask.old, name
        self._rename(ask.old, name)
        self._changed()
        return self._reply(ask, number, name)

    def unskip(self, ask: Ask) -> Reply:
        self._check(ask)
        self._skipped.clear()
        self._changed()
        return self._reply(ask)

    def refresh(self) -> None:
        if self._ledger.refresh():
            self._changed()

    def _reply(self, ask: Ask, decision: int | None = None, label: str = "") -> Reply:
        number, item = ask.show, None
        if number is None and np.isfinite((ranks := self._ranks(ask.queue)).max()):
            number = int(ranks.argmax())
        if number is not None:
            # A guess would sway the labels that are meant to test it.
            guesses = None if ask.queue.kind == RANDOM else self.trainer.latest.guesses
            item = _describe(
                self.workspace, number, self.claims.get(number), self._labelled, guesses
            )
            item.guess *= item.guess in self._counts  # It may have just been renamed or undone.
        return Reply(self.summary(), item, decision, label)

    def _ranks(self, queue: Queue) -> np.ndarray:
        is_wanted = self._is_open.copy()
        if queue.kind == MISTAKES:
            is_wanted = self.workspace.offered & ~is_wanted
        is_wanted[[*self._skipped, *self._settled, *[queue.anchor] * (queue.kind == SIMILAR)]] = 0
        return np.where(is_wanted, self._queues.ranks(queue, self.trainer.latest), -np.inf)

    def _changed(self) -> None:
        self._count()
        self.trainer.request(self.claims, self._skipped | self._settled)

    def _count(self) -> None:
        self._labelled = entries = [entry for entry in self._ledger.file.entries if entry.label]
        self.claims = self.workspace.items.claims(entries)
        self._counts = Counter(entry.label for entry in entries)
        self._sampled = sum(entry.chosen == RANDOM for entry in entries)
        self._classes += sorted(set(self._counts) - set(self._classes))
        self._is_open = self.workspace.offered.copy()
        self._is_open[list(self.claims)] = False

    def _class(self, name: str, apart: str | None = None) -> str:
        name = class_named(name, [x for x in self._classes if x != apart])
        if name not in self._classes and len(self._classes) >= MAX_CLASSES:
            raise InputError(f"There are {MAX_CLASSES:,} classes already. Merge some first.")
        return name

    def _rename(self, old: str, new: str) -> None:
        self._classes = list(dict.fromkeys(new if x == old else x for x in self._classes))

    def _moved(self, item: int, spot: Spot, start: float, end: float) -> Spot:
        items = self.workspace.items
        seconds = items.recordings[items.owners[item]].seconds
        moved = spot.between(max(0.0, start), min(end, seconds))
        if not (self.workspace.is_timed and 0 <= moved.start < moved.end < math.inf):
            raise InputError("A label must end after it starts, within a recording.")
        return moved

    def _check(self, ask: Ask, item: int | None = None) -> None:
        offered, anchor = self.workspace.offered, ask.queue.anchor
        for number in (ask.show, item, anchor if ask.queue.kind == SIMILAR else None):
            if number is not None and not (0 <= number < len(offered) and offered[number]):
                raise InputError("The data has no such item. Reload the page.")


@dataclass(frozen=True)
class Round:
    """What one fit gave: its guesses, the items to label next, and how long it took."""

    guesses: Guesses
    suggested: list[int]
    seconds: float


class Trainer:
    """Only the latest request counts: one that arrives during a fit replaces any that waits."""

    def __init__(self, guesser: Guesser, claims: Claims) -> None:
        self._guesser, self._picker = guesser, Picker(guesser)
        self.latest = self._learn(claims, ())
        self.error = ""
        self._thread = ThreadPoolExecutor(1, "trainer")
        self._request: Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._request is not None and not self._request.done()

    def request(self, claims: Claims, passed: Collection[int]) -> None:
        waiting, self._request = self._request, self._thread.submit(self._train, claims, passed)
        if waiting:
            waiting.cancel()

    def stop(self) -> None:
        """Return when the fit that has begun is over."""
        self._thread.shutdown(cancel_futures=True)

    def _train(self, claims: Claims, passed: Collection[int]) -> None:
        try:
            self.latest, self.error = self._learn(claims, passed), ""
        except Exception as error:  # The labels matter more, so the page says so and goes on.
            self.error = f"The classifier couldn't be trained: {error}"

    def _learn(self, claims: Claims, passed: Collection[int]) -> Round:
        began, guesses = time.perf_counter(), self._guesser.learn(claims)
        suggested = list(islice(self._picker.picks(guesses, {*passed, *claims}), ROUND))
        return Round(guesses, suggested, time.perf_counter() - began)


class Queues:
    """A queue ranks the items, the first highest, and gives those that it lacks minus infinity."""

    def __init__(self, guesser: Guesser) -> None:
        rows, axes = guesser.workspace.items.rows, guesser.axes
        tiles = (rows[first : first + TILE] for first in range(0, rows.shape[0], TILE))
        self._directions = np.concatenate([axes.directions(axes.project(x)) for x in tiles])
        self._shuffled = np.random.default_rng(1).random(rows.shape[0])
        self._likeness = lru_cache(1)(lambda anchor: self._directions @ self._directions[anchor])

    def ranks(self, queue: Queue, latest: Round) -> Array:
        guesses, ranks = latest.guesses, np.full(len(self._shuffled), -np.inf)
        sure = guesses.confidences
        if queue.kind == RANDOM:
            return np.asarray(self._shuffled)
        if queue.kind == SIMILAR:
            return np.asarray(self._likeness(queue.anchor))
        if queue.kind == SUGGESTED:
            # Someone who outruns the trainer gets the least sure items.
            ranks = -(self._shuffled if sure is None else sure)
            ranks[latest.suggested] = np.arange(len(latest.suggested), 0, -1)
        elif queue.kind == MISTAKES:
            ranks[list(guesses.disputed)] = [x for _, x in guesses.disputed.values()]
        elif queue.kind == PREDICTED and sure is not None and queue.label in guesses.classes:
            members = guesses.likeliest == guesses.classes.index(queue.label)
            ranks[members] = (-1 if queue.least_sure else 1) * sure[members]
        return ranks


def _describe(
    workspace: Workspace,
    number: int,
    entry: Entry | None,
    entries: list[Entry],
    guesses: Guesses | None,
) -> Item:
    """`entry` is the item's label among all the `entries`, if it has one."""
    items = workspace.items
    if guesses and not entry and number in guesses.examples.source:
        guesses = None  # They still hold a label of it that has been undone.
    recording, place = items.recordings[items.owners[number]], items.places[number]
    part = items.spots[number].part
    row = f", row {place.row}" * bool(not workspace.is_timed and (part or place.row))
    item = Item(number=number, title=recording.title + row, label=entry.label if entry else "")
    if guesses and number in guesses.disputed:
        item.guess, item.confidence = guesses.disputed[number]
    elif guesses and guesses.likeliest is not None and guesses.confidences is not None:
        item.guess = guesses.classes[guesses.likeliest[number]]
        item.confidence = float(guesses.confidences[number])
    if workspace.is_timed:
        spot = entry.spot if entry else items.spots[number]
        item.span = start, end = spot.start, min(spot.end, recording.seconds)
        if place.end < math.inf and end - start <= MAX_WINDOWS * (place.end - place.start):
            place = Place(min(start, place.start), max(end, place.end))
    try:
        item.view = view = workspace.encoder.modality.view(recording, place)
    except InputError as error:
        item.error = str(error)
        return item
    if view.start is not None and view.end is not None:
        shown = items.spots[number].between(view.start, view.end)
        others = [x for x in entries if x.spot.overlaps(shown) and x != entry][:MAX_MARKS]
        item.marks = [Mark(x.label, x.spot.start, min(x.spot.end, view.end)) for x in others]
    return item
