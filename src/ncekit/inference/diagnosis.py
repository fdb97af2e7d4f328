"""What is wrong with a contest between data and noise, in words."""

import math

import torch
from torch import Tensor

from ncekit.inference.objective import NCEObjective

# The overlap is 1 when noise and data are alike, and 0 when the classifier makes no mistake.
POOR_OVERLAP, FAIR_OVERLAP = 0.1, 0.5
MAX_STRAY = 0.02


def overlap(mistakes: Tensor) -> float:
    """From NCE's mistakes, (n, 1 + k): as they would be at k = 1, against a coin's."""
    odds = mistakes[:, 0] / (mistakes.shape[1] - 1)
    return float(2 * (odds / (odds + 1 - mistakes[:, 0])).mean().clamp(max=0.5))


def diagnose(contest: NCEObjective, mistakes: Tensor, bounded: bool) -> list[str]:
    notes = []
    if not bounded and (dead := float((~contest.live[:, 1:]).double().mean())) > 0.05:
        notes.append(
            f"The model is undefined or zero at {dead:.0%} of the noise, which is taken to be "
            "outside its support. State support=(low, high) so that none is wasted."
        )
    if contest.log_noise is None:
        if mistakes.mean() < POOR_OVERLAP / 2:
            notes.append(
                "The classifier tells the data from its neighbours too easily, so the estimate is "
                "poor. Make the columns less alike, or use conditional=False."
            )
        return notes

    if (shared := overlap(mistakes)) < POOR_OVERLAP:
        notes.append(
            f"The classifier tells data from noise too easily (their overlap is {shared:.1%}), so "
            "it learns little about the density. Use noise nearer the data, such as "
            'noise="mixture" or "flow", or raise num_noise.'
        )
    if (bare := _uncovered(contest)) > _by_chance(len(contest)):
        notes.append(
            f"The noise doesn't cover the data: {bare:.0%} of the points lie where almost none of "
            "it falls, and count for nothing. Widen the noise, or leave it out to have it fitted."
        )
    data, noise = contest.points[:, 0], contest.points[:, 1:]
    beyond = ((noise < data.amin(0)) | (noise > data.amax(0))).any(2)
    stray = float((mistakes[:, 1:] * beyond).sum() / mistakes[:, 1:].sum())
    if stray > MAX_STRAY + (2 * data.shape[1] + 4 * math.sqrt(2 * data.shape[1])) / len(data):
        notes.append(
            f"The model puts {stray:.0%} of its mass beyond the range of the data. If the data is "
            "bounded, state support=(low, high). If not, the model fits badly."
        )
    return notes


def _uncovered(contest: NCEObjective) -> float:
    """The share of the data that is less likely under the noise than all of the noise is."""
    assert contest.log_noise is not None
    return float(torch.mean((contest.log_noise[:, 0] < contest.log_noise[:, 1:].min()).double()))


def _by_chance(count: int) -> float:
    return MAX_STRAY + 3 / count
