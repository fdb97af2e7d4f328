"""What is measured about any model: the contents of `metrics.json`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ncekit.evaluation.checks import Verdict
from ncekit.training.record import Run


@dataclass
class Metrics:
    """Each kind of model adds its own fields, and names its page in `report/pages`."""

    PAGE: ClassVar[str]

    about: dict[str, str]
    """The model in words, so that `info` can describe one whose modules it can't build."""
    run: Run
    hardware: str
    verdict: Verdict
    skipped: list[str]

    def facts(self) -> dict[str, str]:
        took = duration(self.run.seconds)
        return self.about | {"Training": f"{self.run.steps:,} steps in {took} ({self.hardware})"}

    def findings(self) -> list[tuple[str, str]]:
        """Results to print beside the facts, each with its title."""
        return []

    def details(self) -> dict[str, Any]:
        """What `--json` gives besides the run and the verdict."""
        return {}


def duration(seconds: float) -> str:
    if seconds < 99.5:
        return f"{seconds:.2g} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
