"""What the job's findings mean for the user, in plain sentences."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ncekit.evaluation.intervals import Estimate
from ncekit.evaluation.scores import ProbeScores
from ncekit.labelling.label.findings import Findings

# The scores from which labels are fit for use, and for a draft.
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
    group, flagged = scores.question.group, findings.unfamiliar or 0
    found = _in_words(findings, scores, score) + f" for a new {group}" * (
        group not in (None, "path")
    )
    if not findings.is_validated:
        return Headline(
            "unclear",
            f"{found}, but with so few labels that couldn't be checked properly: label at least "
            f"five of each class{_or_classic(findings, scores, score)}, and run this again.",
        )
    remedy = "label more" + " or allow a pretrained model" * findings.lacks_pretrained
    if score.low <= _guess(findings):
        return Headline(
            "no",
            f"{found}, which isn't clearly better than guessing, so don't use them yet: check your "
            f"labels, {remedy}, and run this again.",
        )
    if score.value < FAIR:
        return Headline("no", f"{found}, so don't rely on them yet: {remedy}, and run this again.")
    if flagged > MANY_UNFAMILIAR * findings.rows:
        return Headline(
            "unclear",
            f"{found}, apart from the {flagged:,} {noun}s that are unlike any class: set those "
            "aside, or label some of them and run this again.",
        )
    if score.value < GOOD:
        return Headline("unclear", f"{found}, so use them as a draft, and {remedy} to do better.")
    if score.low < GOOD:
        return Headline("yes", f"{found}, so you can use them, and label more to be surer.")
    check = f", after a look at the {flagged:,} flagged as unfamiliar" * bool(flagged)
    return Headline("yes", f"{found}, so you can use them{check}.")


def _or_classic(findings: Findings, scores: ProbeScores, score: Estimate) -> str:
    """The default is kept unchecked, even where another source plainly did better."""
    name, best = max(scores.scores.items(), key=lambda x: x[1].value)
    if not (findings.keeps_pretrained and best.low > score.value):
        return ""
    return f" or, since the {scores.names[name]} did better, add --no-pretrained"


def _in_words(findings: Findings, scores: ProbeScores, score: Estimate) -> str:
    value, low, high = (round(100 * x) for x in (score.value, score.low, score.high))
    if scores.metric == "r2":
        return f"These values explain about {max(value, 0)}% of how {findings.target} varies"
    if scores.metric == "average_precision":
        return f"These events score {value} out of 100 for finding your marks without false alarms"
    most = "Nearly all" if value == 100 else f"About {value} in 100"
    return f"{most} of these labels should be right (likely {low} to {high})"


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
