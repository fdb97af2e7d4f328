"""Scoring by a bank of training frames: for sound, and for models of series with no monitor."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch

from ncekit.cpc.encoder import CPCEncoder
from ncekit.data.frames import Block, pool_rows
from ncekit.data.recordings import Recording, Skips
from ncekit.data.units import Unit
from ncekit.encoders.passes.destinations import TableOutput
from ncekit.encoders.passes.passes import Parts
from ncekit.encoders.passes.writing import write_rows
from ncekit.monitoring import pictures
from ncekit.monitoring.bank import RunState
from ncekit.monitoring.pictures import Gallery, Highlight, Track
from ncekit.monitoring.scoring import SurpriseScores
from ncekit.monitoring.surprises import STANDS_OUT, remark


def surprise(fitted: CPCEncoder, recordings: Sequence[Recording], skips: Skips) -> Iterator[Block]:
    """Yield blocks of each frame's surprise, in the recordings' order."""
    device, past = fitted.objective.network.mean.device, RunState()
    assert fitted.surprise
    for block in fitted.embedder("all").blocks(recordings, skips):
        past = RunState() if block.fresh else past
        values = fitted.surprise(fitted.objective, torch.from_numpy(block.values).to(device), past)
        yield block.holding(values.cpu().numpy())


def write(fitted: CPCEncoder, data: Any, output: TableOutput, strict: bool) -> SurpriseScores:
    """Write each frame's surprise to `output`, and a page beside it, with .html added."""
    domain, window, top = fitted.modality, fitted.plan.window, list[Highlight]()
    page = pictures.page_for(output, domain.files(data))

    def noted(batch: Sequence[Recording], skips: Skips) -> Iterator[Block]:
        for number, group in groupby(surprise(fitted, batch, skips), lambda x: x.recording):
            yield from (blocks := list(group))
            frames = np.concatenate([x.first + np.arange(len(x.values)) for x in blocks])
            track = Track(batch[number], frames, np.concatenate([x.values for x in blocks]))
            if batch[number].name not in skips.causes:
                top[:] = pictures.highest(top + track.highlights(window))

    def compute(batch: Sequence[Recording], skips: Skips) -> Parts:
        rows = pool_rows(noted(batch, skips), batch, Unit("frame"), domain)
        return (x.named(surprise=x.values) for x in rows)

    written = write_rows(domain, fitted.options, data, output, compute, None, strict)
    listed = [x.located(domain.frame_seconds) for x in top]
    content = {"written": written, "stretches": listed, "remark": remark(listed)}
    Gallery(domain, window, top).write(page, "surprise.html", **content)
    alarms = [stretch for stretch in listed if stretch.surprise > STANDS_OUT]
    return SurpriseScores(
        **vars(written), stretches=listed, page=str(page.path), threshold=STANDS_OUT, alarms=alarms
    )
