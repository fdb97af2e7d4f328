"""All that the page shows about one item."""

import math

from ncekit.errors import InputError
from ncekit.labelling.active.items import Claims
from ncekit.labelling.active.learner import Beliefs
from ncekit.labelling.active.workspace import Workspace
from ncekit.report.previews import Place
from ncekit.reviewing.messages import Item, Mark

MAX_WINDOWS, MAX_MARKS = 8, 40
"""A label of up to so many windows is shown whole, and so many other labels are drawn."""


def describe(workspace: Workspace, number: int, claims: Claims, beliefs: Beliefs | None) -> Item:
    items, entry = workspace.items, claims.get(number)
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
        near = items.covered(items.spots[number].between(view.start, view.end))
        others = dict.fromkeys(claims[x] for x in near if claims.get(x, entry) != entry)
        item.marks = [Mark(x.label, x.spot.start, min(x.spot.end, view.end)) for x in others]
        del item.marks[MAX_MARKS:]
    return item
