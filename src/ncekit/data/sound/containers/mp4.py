"""MP4, as in .m4a: a list of boxes, of which the first names the format."""

from ncekit.data.sound.containers.segments import FileBytes, Segment

MAX_BOXES = 1_000_000


def segment_at(data: FileBytes, start: int) -> Segment | None:
    """Return the MP4 file that begins at `start`, up to any next one, or else None."""
    if data.at(start + 4, 4) != b"ftyp":
        return None
    place = start
    for _ in range(MAX_BOXES):
        if (size := data.number(place, 4)) == 1:
            size = data.number(place + 8, 8)
        if size < 8 or (place := place + size) >= data.size:
            break
        if data.at(place + 4, 4) == b"ftyp":
            return Segment(start, place, format="mp4")
    return Segment(start, data.size, format="mp4")
