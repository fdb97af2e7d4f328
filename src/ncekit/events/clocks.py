"""When a recording began, from the names and the metadata that field recorders write."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Literal

from ncekit.data.recordings import Recording
from ncekit.data.sound.containers import FileBytes
from ncekit.errors import InputError

Doubt = Literal["", "differs", "unset", "triggered"]

DATE = r"(?P<year>(?:19|20)\d\d)-?(?P<month>\d\d)-?(?P<day>\d\d)"
TIME = r"(?P<hour>\d\d)[-_:.]?(?P<minute>\d\d)[-_:.]?(?P<second>\d\d)"
OFFSET = r"(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>[ \d]\d))?"
STAMP = rf"{DATE}[T ]{TIME}(?:\.\d+)?(?P<zone>Z|{OFFSET})?"
# In a name, a number after a hyphen may be a serial number, so only ISO 8601's form has a zone.
NAMES = [
    re.compile(rf"(?<!\d){DATE}T{TIME}(?P<zone>Z|(?=[-+]\d{{4}}(?!\d)){OFFSET})"),
    re.compile(rf"(?<!\d){DATE}[-_T $]?{TIME}(?!\d)"),
]
# The first AudioMoths wrote the seconds since 1970 in hexadecimal. These are of 2016 to 2038.
HEX_NAME = re.compile(r"(5[7-9A-F]|[67][0-9A-F])[0-9A-F]{6}", re.IGNORECASE)
TRIGGERED_NAME = re.compile(r"\d{8}_\d{6}T$")
# GUANO, AudioMoth's comment, and field 5 of the `wamd` chunk of Wildlife Acoustics.
METADATA = [
    re.compile(rf"(?s)GUANO\|Version.*?\n\s*Timestamp\s*:\s*{STAMP}"),
    re.compile(
        rf"Recorded at {TIME} (?P<day>\d\d)/(?P<month>\d\d)/(?P<year>\d{{4}})"
        rf"(?: \((?P<zone>UTC(?:{OFFSET})?)\))?"
    ),
    re.compile(rf"(?s)wamd.*?\x05\x00.\x00\x00\x00{STAMP}"),
]
METADATA_BYTES = 1 << 16
# A name and the metadata may be written a moment apart.
TOLERANCE = timedelta(minutes=1)
# A clock that was never set starts at 1970 or 2000.
FIRST_YEAR = 2001


@dataclass(frozen=True)
class StartTime:
    seconds: float
    """Since the start of 1970, as the recorder's clock showed them."""
    offset: float | None = None
    """How many hours that clock is ahead of UTC, if the file says."""
    doubt: Doubt = ""

    def moved(self, offset: float | None) -> "StartTime":
        """Return the same moment on a clock with this offset, if both offsets are known."""
        if offset is None or self.offset is None:
            return self
        return StartTime(self.seconds + 3600 * (offset - self.offset), offset, self.doubt)


def start_of(recording: Recording) -> StartTime | None:
    """Return when a recording began, or None if nothing says.

    A date in the name wins over the metadata, since that is where people correct a wrong clock,
    and programs that cut a file often copy its metadata to every piece.
    """
    if recording.origin is not None:
        return StartTime(recording.origin)
    if recording.part is not None:
        return None
    name = Path(recording.name).stem
    named = _search(NAMES, name)
    stated = _in_metadata(recording.source) if isinstance(recording.source, Path) else None
    doubt: Doubt = ""
    if named is None or stated is None:
        time = named or stated or _in_hex(name)
    elif abs(named.replace(tzinfo=None) - stated.replace(tzinfo=None)) <= TOLERANCE:
        time = named.replace(tzinfo=named.tzinfo or stated.tzinfo)
    else:
        time, doubt = named, "differs"
    if time is None:
        return None
    if time.year < FIRST_YEAR:
        doubt = "unset"
    elif TRIGGERED_NAME.search(name):
        doubt = "triggered"
    offset = time.utcoffset()
    hours = None if offset is None else offset / timedelta(hours=1)
    return StartTime(time.replace(tzinfo=UTC).timestamp(), hours, doubt)


def _in_hex(name: str) -> datetime | None:
    return datetime.fromtimestamp(int(name, 16), UTC) if HEX_NAME.fullmatch(name) else None


def _in_metadata(file: Path) -> datetime | None:
    """Search both ends of the file, which works in any container and with a damaged header."""
    try:
        with file.open("rb") as opened:
            data = FileBytes(opened)
            ends = [data.at(x, METADATA_BYTES) for x in (0, data.size - METADATA_BYTES)]
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Check the file.") from error
    return _search(METADATA, b"\0".join(ends).decode("latin-1"))


def _search(patterns: list[re.Pattern[str]], text: str) -> datetime | None:
    """Return the first match that is a real date and time."""
    for match in (x for pattern in patterns for x in pattern.finditer(text)):
        parts = match.groupdict("")
        clock = "{year}-{month}-{day}T{hour}:{minute}:{second}".format_map(parts)
        try:
            return datetime.fromisoformat(clock).replace(tzinfo=_zone(parts))
        except ValueError:
            continue
    return None


def _zone(parts: dict[str, str]) -> timezone | None:
    if not parts.get("zone"):
        return None
    offset = timedelta(hours=int(parts["hours"] or 0), minutes=int(parts["minutes"] or 0))
    return timezone(-offset if parts["sign"] == "-" else offset)
