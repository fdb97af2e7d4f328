"""What is measured about a CPC model."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ncekit.evaluation.maps import Map
from ncekit.evaluation.metrics import Metrics
from ncekit.evaluation.scores import TRAINED, ProbeScores
from ncekit.evaluation.verdict import PredictionVerdict


@dataclass
class CPCMetrics(Metrics):
    PAGE = "cpc.html"

    verdict: PredictionVerdict
    map: Map | None
    probes: list[ProbeScores] = field(default_factory=list)
    coverage: float = 1.0
    """The share of the input's time that was read."""

    def add(self, probe: ProbeScores) -> None:
        """Keep `probe`, in place of an earlier one that asked the same question."""
        self.probes = [p for p in self.probes if p.question != probe.question] + [probe]

    def findings(self) -> list[tuple[str, str]]:
        def line(probe: ProbeScores) -> str:
            scores = ", ".join(f"{name} {probe.show(x.value)}" for name, x in probe.scores.items())
            return f"{probe.question.target} by {probe.question.per}: {scores}"

        return [("Probe", line(probe)) for probe in self.probes]

    def details(self) -> dict[str, Any]:
        probes = [
            asdict(probe.question) | {"metric": probe.metric, "value": probe.scores[TRAINED].value}
            for probe in self.probes
        ]
        horizon = asdict(self.verdict.horizon)
        return {"coverage": self.coverage, "horizon": horizon, "probes": probes}
