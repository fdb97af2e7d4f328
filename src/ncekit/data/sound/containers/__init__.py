"""Where the sound in a file really begins and ends, whatever its headers state.

Nothing here decodes. A file is split into segments, each of which a decoder can take as a sound
file of its own, with a true length.
"""

import re

from ncekit.data.sound.containers import chunks, flac, mp4, mpeg, ogg
from ncekit.data.sound.containers.segments import BLOCK, NOT_ZERO, FileBytes, Segment, skip_tags

FORMATS = (chunks, flac, ogg, mp4, mpeg)
ANY_START = re.compile(b"|".join(x.SIGNATURE.pattern for x in (chunks, flac, ogg, mpeg)), re.DOTALL)


def split(data: FileBytes) -> tuple[list[Segment], int]:
    """Split a file into a segment for each sound file that was joined into it.

    Also returns the number of bytes that are neither sound nor tags.
    """
    segments, stray, place = list[Segment](), 0, 0
    while (place := skip_tags(data, place)) < data.size:
        if segment := next(filter(None, (x.segment_at(data, place) for x in FORMATS)), None):
            segments.append(segment)
            place = segment.stop + segment.trailer
        elif not segments and stray > BLOCK:
            break
        else:
            first, place = data.find(NOT_ZERO, place), data.find(ANY_START, place + 1)
            stray += max(0, place - first)
    # Otherwise it is in a rarer format, which the decoder may still know.
    return (segments, stray) if segments else ([Segment(0, data.size)], 0)
