"""Ogg: pages, of which a stream's first and last are marked."""

import re

from ncekit.data.sound.containers.segments import FileBytes, Segment

PAGE, HEADER, LAST = b"OggS\0", 27, 4
SIGNATURE = re.compile(rb"OggS\0\x02\0{8}")


def segment_at(data: FileBytes, start: int) -> Segment | None:
    """Return the link of a chain that begins at `start`, up to its last whole page, or None."""
    place = start
    while SIGNATURE.match(data.at(place, HEADER)):  # Streams that play together begin together.
        place = _end_of_page(data, place)
    if place == start:
        return None
    page = stop = data.find(SIGNATURE, place)
    while (page := data.find_last(PAGE, start, page)) >= 0:
        if (end := _end_of_page(data, page)) <= stop:
            state = "whole" if data.number(page + len(PAGE), 1) & LAST else "cut"
            return Segment(start, end, state=state)
    return None


def _end_of_page(data: FileBytes, page: int) -> int:
    count = data.number(page + HEADER - 1, 1)
    return page + HEADER + count + sum(data.at(page + HEADER, count))
