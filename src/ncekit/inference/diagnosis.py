"""Notes in words on what is wrong with the noise or the support of an NCE fit."""

import math

from torch import Tensor

from ncekit.inference.objective import NCEObjective

# The overlap is 1 when noise and data are alike, and 0 when the classifier makes no mistake.
POOR_OVERLAP, FAIR_OVERLAP = 0.1, 0.5
MAX_STRAY = 0.02


def overlap(mistakes: Tensor) -> float:
    """Measure how alike the data and the noise are, from NCE's error probabilities (n, 1 + k).

    It is the error rate that the classifier would have at k = 1, divided by a coin's.
    """
    odds = mistakes[:, 0] / (mistakes.shape[1] - 1)
    return float(2 * (odds / (odds + 1 - mistakes[:, 0])).mean().clamp(max=0.5))


def diagnose(objective: NCEObjective, mistakes: Tensor, bounded: bool) -> list[str]:
    """List what the user should know about a fit. `bounded` says whether a support was given."""
    notes = []
    if not bounded and (outside := float((~objective.live[:, 1:]).double().mean())) > 0.05:
        notes.append(
            f"The model is undefined or zero at {outside:.0%} of the noise, which is taken to be "
            "outside its support. State support=(low, high) so that none is wasted."
        )
    if objective.log_noise is None:
        if mistakes.mean() < POOR_OVERLAP / 2:
            notes.append(
                "The classifier tells the data from its neighbours too easily, so the estimate is "
                "poor. Make the columns less alike, or use conditional=False."
            )
        return notes

    if (common := overlap(mistakes)) < POOR_OVERLAP:
        notes.append(
            f"The classifier tells data from noise too easily (their overlap is {common:.1%}), so "
            "it learns little about the density. Use noise nearer the data, such as "
            'noise="mixture" or "flow", or raise num_noise.'
        )
    # The share of the data that is less likely under the noise than all of the noise is.
    is_uncovered = objective.log_noise[:, 0] < objective.log_noise[:, 1:].min()
    if (share := float(is_uncovered.double().mean())) > MAX_STRAY + 3 / len(objective):
        notes.append(
            f"The noise doesn't cover the data: {share:.0%} of the points lie where almost none of "
            "it falls, and count for nothing. Widen the noise, or leave it out to have it fitted."
        )
    data, noise = objective.points[:, 0], objective.points[:, 1:]
    beyond = ((noise < data.amin(0)) | (noise > data.amax(0))).any(2)
    stray = float((mistakes[:, 1:] * beyond).sum() / mistakes[:, 1:].sum())
    if stray > MAX_STRAY + (2 * data.shape[1] + 4 * math.sqrt(2 * data.shape[1])) / len(data):
        notes.append(
            f"The model puts {stray:.0%} of its mass beyond the range of the data. If the data is "
            "bounded, state support=(low, high). If not, the model fits badly."
        )
    return notes
