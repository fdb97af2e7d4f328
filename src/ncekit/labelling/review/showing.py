"""All that the page shows about one item."""

import math

from ncekit.data.labels.entries import Entry
from ncekit.errors import InputError
from ncekit.labelling.active.learner import Beliefs
from ncekit.labelling.active.workspace import Workspace
from ncekit.labelling.review.messages import Item, Mark
from ncekit.outputs.report.previews import Place

MAX_WINDOWS, MAX_MARKS = 8, 40
"""A label of up to so many windows is shown whole, and so many other labels are drawn."""


def describe(
    workspace: Workspace,
    number: int,
    entry: Entry | None,
    entries: list[Entry],
    beliefs: Beliefs | None,
) -> Item:
    """`entry` is the item's label among all the `entries`, if it has one."""
    items = workspace.items
    if beliefs and not entry and number in beliefs.examples.source:
        beliefs = None  # They still hold a label of it that has been undone.
    recording, place = items.recordings[items.owners[number]], items.places[number]
    part = items.spots[number].part
    row = f", row {place.row}" * bool(not workspace.is_timed and (part or place.row))
    item = Item(number=number, title=recording.title + row, label=entry.label if entry else "")
    if beliefs and number in beliefs.disputed:
        item.guess, item.confidence = beliefs.disputed[number]
    elif beliefs and beliefs.guesses is not None and beliefs.confidences is not None:
        item.guess = beliefs.classes[beliefs.guesses[number]]
        item.confidence = float(beliefs.confidences[number])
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
