"""Everything that is measured about a model: the contents of `metrics.json`."""

from dataclasses import dataclass, field
from typing import Literal

from ncekit.evaluation.maps import Map
from ncekit.evaluation.scores import ProbeScores
from ncekit.evaluation.verdict import Verdict
from ncekit.training.record import Run


@dataclass(frozen=True)
class Data:
    recordings: int
    seconds: float
    training_seconds: float
    held_out_seconds: float
    held_out_by: Literal["recording", "time"]
    skipped: list[str]


@dataclass
class Metrics:
    about: dict[str, str]
    """The model in words, so that `info` can describe one whose modules it can't build."""
    data: Data
    run: Run
    hardware: str
    verdict: Verdict
    map: Map | None
    probes: list[ProbeScores] = field(default_factory=list)

    def add(self, probe: ProbeScores) -> None:
        """Keep `probe`, in place of an earlier one that asked the same question."""
        self.probes = [p for p in self.probes if p.question != probe.question] + [probe]

    def facts(self) -> dict[str, str]:
        data, run = self.data, self.run
        skipped = f"; {len(data.skipped):,} skipped" if data.skipped else ""
        return self.about | {
            "Data": f"{data.recordings:,} recording{'s' * (data.recordings != 1)}, "
            f"{duration(data.seconds)}{skipped}; trained on {duration(data.training_seconds)}, "
            f"and held out {duration(data.held_out_seconds)} by {data.held_out_by}",
            "Training": f"{run.steps:,} steps in {duration(run.seconds)} ({self.hardware})",
        }


def duration(seconds: float) -> str:
    if seconds < 99.5:
        return f"{seconds:.2g} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
