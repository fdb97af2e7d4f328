"""Small records in the user's cache folder: receipts of outputs, and digests of large files.

All work is right without them, so a record that can't be read or written is simply absent.
"""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

DATABASE, MAX_RECORDS = "records.sqlite", 1_000_000
SMALL_BYTES = 1 << 18
"""A file up to this size is read sooner than its digest is looked up."""
SETTLED_NANOSECONDS = 2 * 10**9
"""A file that changed more recently could change again within one tick of its clock."""


def cache_folder() -> Path:
    return Path(os.environ.get("NCEKIT_CACHE") or user_cache_path("ncekit", False))


def recall(*key: object) -> str | None:
    """Return the value that was remembered under this key, if it still is."""
    with suppress(sqlite3.Error, OSError), _database() as database:
        for (value,) in database.execute("SELECT value FROM records WHERE key = ?", [_hash(key)]):
            return str(value)
    return None


def remember(*key: object, value: str = "yes") -> None:
    """Keep a value under this key. The oldest records make room for it."""
    with suppress(sqlite3.Error, OSError), _database() as database:
        added = database.execute("REPLACE INTO records VALUES (?, ?)", [_hash(key), value])
        database.execute("DELETE FROM records WHERE rowid <= ? - ?", [added.lastrowid, MAX_RECORDS])


def digest(file: Path) -> str:
    """Return the SHA-256 digest of a file's content.

    A large file is read only once for as long as the system vouches that it is unchanged.
    """
    with file.open("rb") as stream:
        key = _proof_of_no_change(os.fstat(stream.fileno()))
        if key and (known := recall("digest", key)):
            return known
        found = hashlib.file_digest(stream, "sha256").hexdigest()
        if key and key == _proof_of_no_change(os.fstat(stream.fileno())):
            remember("digest", key, value=found)
    return found


def _proof_of_no_change(status: os.stat_result) -> tuple[int, ...] | None:
    """Return numbers that any change to a large file alters, or None if there are none.

    Programs and recorders set the time of modification as they like, but only the system sets that
    of the last change. Windows doesn't report it, and the FAT of memory cards has a copy of the
    recorder's time in its place, in whole hundredths of a second.
    """
    changed = status.st_ctime_ns
    is_true = os.name == "posix" and changed % 10**7 != 0
    if is_true and status.st_size > SMALL_BYTES and changed < time.time_ns() - SETTLED_NANOSECONDS:
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, changed
    return None


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(folder / DATABASE)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS records (key BLOB UNIQUE, value TEXT)")
            yield database
    except sqlite3.DatabaseError as error:
        if type(error) is sqlite3.DatabaseError:  # It is damaged, and not just busy or full.
            (folder / DATABASE).unlink()
        raise


def _hash(key: object) -> bytes:
    return hashlib.sha256(repr(key).encode()).digest()[:16]
