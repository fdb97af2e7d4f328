"""What the job's findings mean for the user, in plain sentences."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ncekit.job.findings import Findings

# A score is good if even the low end of its interval is, and fair if its estimate is.
GOOD, FAIR = 0.85, 0.7
# Twice the share of ordinary items that may be flagged.
MANY_UNFAMILIAR = 0.1
WORTH_IT = 0.01


class Headline(NamedTuple):
    tone: Literal["yes", "unclear", "no"]
    sentence: str


def headline(findings: Findings) -> Headline:
    """Say in one sentence how good the labels are, and what to do with them."""
    scores, score, noun = findings.scores, findings.score, findings.noun
    if scores is None or score is None:
        return Headline(
            "unclear",
            "With so few labels the score couldn't be checked, so treat these as a first guess: "
            "label at least five of each class, in different files, and run this again.",
        )
    value, low, high = (round(100 * x) for x in (score.value, score.low, score.high))
    if scores.metric == "accuracy":
        most = "Nearly all" if value == 100 else f"About {value} in 100"
        found = f"{most} of these labels should be right (likely {low} to {high})"
    elif scores.metric == "r2":
        found = f"These values explain about {max(value, 0)}% of how {findings.target} varies"
    else:
        found = f"The {noun}s were found with an average precision of {value}% ({low} to {high})"
    if score.low <= _guess(findings) and findings.is_validated:
        return Headline(
            "no",
            f"{found}, which isn't clearly better than guessing, so don't use them yet: check your "
            "labels, add more, and run this again.",
        )
    if not findings.is_validated:
        return Headline(
            "unclear",
            f"{found}, but with so few labels that couldn't be checked properly: label at least "
            "five of each class, and run this again.",
        )
    if (findings.unfamiliar or 0) > MANY_UNFAMILIAR * findings.rows:
        return Headline(
            "unclear",
            f"{found} where a {noun} is like yours, but {findings.unfamiliar:,} of "
            f"{findings.rows:,} are like none: label some of those, and run this again.",
        )
    if score.low >= GOOD:
        check = (
            f", after a look at the {findings.unfamiliar:,} unfamiliar"
            if findings.unfamiliar
            else ""
        )
        return Headline("yes", f"{found}, so you can use them{check}.")
    if score.value >= GOOD:
        return Headline(
            "yes", f"{found}, so use them, and label some more if you need to be surer."
        )
    use = "use them as a draft" if score.value >= FAIR else "don't rely on them yet"
    return Headline(
        "unclear" if score.value >= FAIR else "no",
        f"{found}, so {use}: correct some of those with the lowest probability, add them to your "
        "labels, and run this again."
        if scores.metric != "r2"
        else f"{found}, so {use}: label more, and run this again.",
    )


def more_labels(findings: Findings) -> str:
    """Say what twice the labels may give, if the errors go on falling as they last did."""
    scores, score = findings.scores, findings.score
    curve = scores and scores.curve
    if not (scores and scores.choice and score and curve and len(curve.labels) > 1):
        return "There are too few labels to measure it. The first few of a class usually help most."
    sizes, values = curve.labels, curve.values[scores.choice.kept]
    # A short step is mostly noise, so this takes one that at least doubles the labels.
    before = max((n for n, size in enumerate(sizes) if 2 * size <= sizes[-1]), default=0)
    each = " a class" * (scores.metric == "accuracy")
    seen = (
        f"From {sizes[before]:,} to {sizes[-1]:,} labels{each}, the {scores.title} went from "
        f"{scores.show(values[before])} to {scores.show(values[-1])}."
    )
    kept_errors = min(1, (1 - values[-1]) / max(1 - values[before], 1e-9))
    gain = (1 - score.value) * (1 - kept_errors ** (1 / math.log2(sizes[-1] / sizes[before])))
    doubt = " The test is small, so this is rough." * (score.high - score.low > 0.1)
    if gain < WORTH_IT:
        return f"{seen} Twice the labels would probably add less than a point.{doubt}"
    points = round(100 * gain)
    return (
        f"{seen} If that goes on, twice the labels would add about {points} "
        f"point{'s' * (points > 1)}. Gains usually shrink, so expect no more.{doubt}"
    )


def _guess(findings: Findings) -> float:
    """Return the score of always giving the same answer."""
    if not (findings.scores and findings.scores.confusion):
        return 0.0
    totals = np.sum(findings.scores.confusion.counts, 1)
    return float(totals.max() / totals.sum())
