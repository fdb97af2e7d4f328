"""The one writer of rows that are computed from recordings, such as embeddings and labels."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ncekit.data.frames import dense, fill_unit
from ncekit.data.modality import Modality
from ncekit.data.options import TableOptions
from ncekit.data.recordings import Floats, Recording, Skips, consecutive_share
from ncekit.data.units import Unit
from ncekit.encoders.base import Encoder
from ncekit.encoders.passes.destinations import TableOutput
from ncekit.encoders.passes.passes import Parts, ResumablePass, Written
from ncekit.encoders.passes.spool import ItemInfo
from ncekit.encoders.store import rows_of

Compute = Callable[[Sequence[Recording], Skips], Parts]


def transform(encoder: Encoder, data: Any, unit: Unit) -> Floats:
    """Return the embeddings. An unreadable file is an error, so that rows match inputs."""
    rows = rows_of(encoder, encoder.index(data, skips := Skips(strict=True)), skips, unit)
    return np.concatenate([dense(x.values) for x in rows])


def write_embeddings(
    encoder: Encoder, data: Any, output: TableOutput, unit: Unit, strict: bool, resume: bool
) -> Written:
    def compute(recordings: Sequence[Recording], skips: Skips) -> Parts:
        return (
            x.named(embedding=dense(x.values)) for x in rows_of(encoder, recordings, skips, unit)
        )

    identity = encoder.fingerprint() + repr(fill_unit(unit, encoder.modality))
    reading = encoder.modality, encoder.options
    return write_rows(*reading, data, output, compute, identity, strict, resume)


def write_rows(
    modality: Modality,
    options: TableOptions,
    data: Any,
    output: TableOutput,
    compute: Compute,
    identity: str | None,
    strict: bool,
    resume: bool = False,
) -> Written:
    """Pass over the data once, in bounded memory, and write what `compute` makes of it.

    `identity` stands for what `compute` does. Without one, the pass can't be resumed. Under
    `torchrun`, each process computes its own share of the recordings.
    """
    data = list(data) if isinstance(data, Iterator) else data
    files, skips = modality.files(data), Skips(strict)
    dropped = () if modality.numbers_rows(files) else ("row",)

    def work(batch: Any) -> tuple[list[ItemInfo], Parts]:
        share = consecutive_share(recordings := modality.index(batch, skips, options))
        parts = compute([recordings[n] for n in share], skips) if share else ()
        kept = (
            (share[n], {name: x for name, x in part.items() if name not in dropped})
            for n, part in parts
        )
        return ItemInfo.of(recordings), kept

    identity = identity and identity + repr(TableOptions.of(options).given())
    return ResumablePass(data, files, identity).write(work, output, skips, resume)
