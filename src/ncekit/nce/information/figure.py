"""One method's measurement, before it is put into words."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    method: str
    nats: float
    error: float
    cap: float | None = None
    """InfoNCE's."""
    is_bound: bool = False
    is_tight: bool = False
    """Whether part of y is a function of x."""
    remarks: tuple[str, ...] = ()

    def values(self, drift: float) -> tuple[float, tuple[float, float]]:
        """The nats and their 95% interval, none below 0. `drift` nats of them may be spurious."""
        nats, low, high = (max(0.0, self.nats + z * self.error) for z in (0, -1.96, 1.96))
        return nats, (max(0.0, low - drift), high)

    def near_cap(self, nats: float) -> bool:
        return self.cap is not None and self.nats > self.cap - nats
