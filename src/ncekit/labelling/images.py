"""A probe on labelled images, with their pixels as the classic baseline."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch.nn import functional as F

from ncekit.data.images import sources
from ncekit.data.images.cache import fingerprint
from ncekit.data.images.classes import read_image_labels
from ncekit.data.labels import Request
from ncekit.data.recordings import NothingReadError, Skips, shown
from ncekit.errors import warn
from ncekit.evaluation.scores import CLASSIC, TRAINED, UNTRAINED, ProbeScores, Question
from ncekit.labelling.head import Head
from ncekit.labelling.items import FitFor, compare
from ncekit.methods.images.encoder import TrainedImageEncoder, as_tensor, embedded

SIDE, MAX_NUMBERS = 16, 1 << 26


def classify(
    fitted: TrainedImageEncoder,
    source: Any,
    request: Request,
    question: Question,
    fit: FitFor,
    skips: Skips,
) -> tuple[ProbeScores, Head, Any]:
    labels = read_image_labels(source, request)
    chosen = np.arange(len(labels.file))
    if len(chosen) > (most := MAX_NUMBERS // max(fitted.width, 3 * SIDE**2)):
        warn(f"{labels.table.name}: the probe takes {most:,} of its images, at random.")
        chosen = np.sort(np.random.default_rng(0).permutation(chosen)[:most])
    pictures = [
        sources.Picture(shown(labels.files[n]), labels.files[n]) for n in labels.file[chosen]
    ]
    read, contents = list[int](), list[bytes]()
    parts: dict[str, list[Any]] = {TRAINED: [], UNTRAINED: [], CLASSIC: []}
    for numbers, pixels in fitted.decoded(pictures, skips):
        read += chosen[numbers].tolist()
        contents += map(fingerprint, pixels)
        parts[TRAINED].append(embedded(fitted.network, pixels))
        parts[UNTRAINED].append(embedded(fitted.untrained, pixels))
        parts[CLASSIC].append(F.adaptive_avg_pool2d(as_tensor(pixels), SIDE).flatten(1).numpy())
    if not read:
        raise NothingReadError
    group, test = (None if x is None else x[read] for x in (labels.group, labels.test))
    rows = replace(labels, values=labels.values[read], group=group, test=test)  # type: ignore[arg-type]
    features = {name: (np.concatenate(parts.pop(name)), fit(rows.regression)) for name in [*parts]}
    return compare(rows, contents, features, question, "image", "pixel")
