"""The checks on a model of images: whether it learned which views belong together."""

from base64 import b64encode
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ncekit.evaluation.intervals import Array, mean, preferences
from ncekit.evaluation.scores import Probed
from ncekit.outputs.verdict import Check

MIN_IMAGES, LEAD, OVER_CHANCE, LEVEL, SHOWN, NEAREST = 16, 0.53, 1.2, 0.99, 8, 5
RIDGE = 1.0


@dataclass(frozen=True)
class Thumbnail:
    name: str
    jpeg: bytes

    @property
    def data_url(self) -> str:
        return "data:image/jpeg;base64," + b64encode(self.jpeg).decode()


@dataclass(frozen=True)
class Neighbours:
    """An image, and those nearest to it by the trained and the untrained network."""

    image: Thumbnail
    trained: list[Thumbnail]
    untrained: list[Thumbnail]


@dataclass
class ImageMetrics(Probed):
    PAGE = "images.html"

    neighbours: list[Neighbours]

    def shareable(self) -> Self:
        return replace(super().shareable(), neighbours=[])


def check_task(what: str, accuracy: float, candidates: float) -> Check:
    """Check the method's training task on held-out images against chance.

    A shortcut can solve that task, so passing proves little.
    """
    chance = 1 / candidates
    finding = f"It picks {what} {accuracy:.1%} of the time, and chance is {chance:.1%}."
    if accuracy > OVER_CHANCE * chance:
        return Check("chance", "pass", finding)
    advice = "Train for longer, or lower --learning-rate."
    return Check("chance", "doubt", f"{finding} It is guessing: the loss stays at log N.", advice)


def pairings(seen: Array, unseen: Array) -> Array:
    """Score each unseen left half with each right half, from features (2, images, width).

    A photo's halves are alike, and a letter's aren't. So the likeness is added to that of the right
    half which ridge regression on the seen images expects.
    """
    kernel = cosines(seen[0], seen[0]) + RIDGE * np.eye(seen.shape[1])
    expected = cosines(unseen[0], seen[0]) @ np.linalg.solve(kernel, cosines(seen[1], unseen[1]))
    return np.asarray(cosines(*unseen) + expected)


def check_halves(trained: Array, untrained: Array) -> list[Check]:
    """Check that the model matches images' halves better than chance and the untrained network.

    Both arguments are `pairings`, of parts of an image that share no pixel or colour.
    """
    if (count := len(trained)) < MIN_IMAGES:
        finding = f"Too little is held out to judge: {count} of the {MIN_IMAGES} images needed."
        return [Check("halves", "doubt", finding, "Give more images: some hundreds at least.")]
    ours, baseline = preferences(trained), preferences(untrained)
    share, lead = mean(ours, level=LEVEL), mean(ours - baseline, level=LEVEL)
    finding = (
        f"Given an image's left half in grey, it prefers the true right half to another's "
        f"{share.value:.0%} of the time, and chance is 50%."
    )
    if not (share.low > 0.5 and share.value > LEAD):
        advice = (
            "Train for longer, or give more images. If neither helps, they may differ only in "
            "noise and overall colour."
        )
        status = "fail" if share.high < 0.6 else "doubt"
        return [Check("halves", status, f"{finding} That is no clear lead.", advice)]  # type: ignore[arg-type]
    before = f"At matching halves the untrained network gets {baseline.mean():.0%}."
    advice = "Train for longer or add images. ncekit probe shows if the features help even so."
    compared = Check("untrained", "pass", before)
    if not lead.low > 0:
        compared = Check("untrained", "doubt", f"{before} The model isn't clearly better.", advice)
    return [Check("halves", "pass", finding), compared]


def nearest(queries: Array, others: Array) -> Array:
    """Return the rows of `others` that are nearest to each query."""
    return np.asarray((-cosines(queries, others, others)).argsort(1)[:, :NEAREST])


def cosines(first: Array, second: Array, reference: Array | None = None) -> Array:
    """Return all cosines after standardising each feature, on its own side or by `reference`."""

    def units(x: Array) -> Array:
        x = np.nan_to_num(x)
        like = x if reference is None else np.nan_to_num(reference)
        x = (x - like.mean(0)) / (like.std(0) + 0.1 * like.std(0).mean() + 1e-9)
        return np.asarray(x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-9))

    return np.asarray(units(first) @ units(second).T)
