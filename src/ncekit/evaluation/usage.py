"""How a classifier uses its source and the unlabelled data, as it stands in its metrics."""

from dataclasses import dataclass
from typing import Literal

NOTABLE = 0.05
UNCHECKED = "These are the defaults, which couldn't be checked with so few labels."


@dataclass(frozen=True)
class Propagation:
    """What became of the unlabelled data."""

    outcome: Literal["kept", "not kept", "many labels", "little data", "no classes"]
    """With the last three, propagation wasn't tried."""
    items: int = 0
    """The unlabelled items, windows or frames."""
    used: int = 0
    """Those in the graph: all, or a random sample."""
    transductive: bool = False
    """Whether the test items are among them. Their labels are never used."""
    unreached: int = 0
    """Those in the graph that no label clearly reached."""

    def describe(self) -> str:
        if self.outcome == "no classes":
            return "Only classes can be propagated, so the unlabelled data wasn't used."
        if self.outcome == "many labels":
            return "With so many labels, the unlabelled data would add little, and wasn't used."
        items = f"{self.items:,} unlabelled examples"
        if self.outcome == "little data":
            return f"The {items} are too few to propagate labels through."
        items = f"a random {self.used:,} of the {items}" if self.used < self.items else items
        sentences = [
            f"Labels were propagated through {items}."
            if self.outcome == "kept"
            else f"Propagating labels through {items} wasn't kept."
        ]
        if self.unreached >= NOTABLE * self.used:
            sentences.append(
                f"No label clearly reached {self.unreached:,} of them, which lie between classes "
                "or are of a class that has no label."
            )
        if self.transductive:
            sentences.append(
                "The test items are among them, without their labels, so a score with propagation "
                "is for this data, and new data may score lower."
            )
        return " ".join(sentences)


@dataclass(frozen=True)
class Usage:
    """How the classifier uses its source."""

    layer: str | None
    """The name of the kept part, if the source has several."""
    propagation: Propagation | None
    validated: bool
    """False if the labels were too few to choose these by, so that they are the defaults."""
    head: str = ""
    """How a detector reads the features, in words."""

    def describe(self) -> str:
        sentences = [
            f"The classifier uses {self.layer}." if self.layer else "",
            self.head,
            self.propagation.describe() if self.propagation else "",
            "" if self.validated else UNCHECKED,
        ]
        return " ".join(filter(None, sentences))
