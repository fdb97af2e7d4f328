"""What a probe's comparisons come to, in words."""

from collections.abc import Mapping
from typing import Literal

from ncekit.evaluation.intervals import Estimate
from ncekit.evaluation.scores import CLASSIC, UNTRAINED

Helped = Literal["yes", "no", "unclear"]


def conclude(leads: Mapping[str, Estimate], titles: Mapping[str, str]) -> tuple[Helped, str]:
    """Say whether training helped, and how the first of `titles` stands against the others.

    `leads` are the first's over each of the others. Only its two baselines decide if it helped.
    """
    first, trained = next(iter(titles.values())), UNTRAINED in leads
    baselines = {name: leads[name] for name in (UNTRAINED, CLASSIC) if trained}
    helped, summary = _training(baselines, titles) if trained else ("unclear", "")
    if not leads:
        return helped, f"These are the {first}, with no training. A fitted model may do better."
    others = _standing({name: x for name, x in leads.items() if name not in baselines}, titles)
    verbs = "did worse than", "did better than", "did about as well as"
    more = (f"T{x[1:]} {verb} the {first}." for x, verb in zip(others, verbs, strict=True) if x)
    return helped, " ".join([summary, *more]).strip()


def _training(leads: Mapping[str, Estimate], titles: Mapping[str, str]) -> tuple[Helped, str]:
    beaten, better, level = _standing(leads, titles)
    if better:
        return "no", (
            f"Training didn't help here: {better} did better. "
            "Train for longer, or on more recordings like these."
        )
    if level:
        start = f"The trained features beat {beaten}, but" if beaten else "No clear gain:"
        return "unclear", (
            f"{start} {level} did about as well. More test labels would show a small gain."
        )
    return "yes", f"Training helped: the trained features beat {beaten}."


def _standing(leads: Mapping[str, Estimate], titles: Mapping[str, str]) -> list[str]:
    """Name those that were clearly beaten, those that clearly did better, and the rest."""
    groups: list[list[str]] = [[], [], []]
    for name, lead in leads.items():
        groups[0 if lead.low > 0 else 1 if lead.high < 0 else 2].append(f"the {titles[name]}")
    return [" and ".join(group) for group in groups]
