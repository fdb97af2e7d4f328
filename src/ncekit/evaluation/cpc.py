"""What is measured about a CPC model."""

from dataclasses import asdict, dataclass
from typing import Any

from ncekit.evaluation.maps import Map
from ncekit.evaluation.scores import Probed
from ncekit.evaluation.verdict import PredictionVerdict


@dataclass
class CPCMetrics(Probed):
    PAGE = "cpc.html"

    verdict: PredictionVerdict
    map: Map | None
    coverage: float = 1.0
    """The share of the input's time that was read."""

    def details(self) -> dict[str, Any]:
        horizon = asdict(self.verdict.horizon)
        return {"coverage": self.coverage, "horizon": horizon} | super().details()
