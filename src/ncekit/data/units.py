"""What one row of an output stands for."""

from dataclasses import dataclass
from typing import Annotated, Literal

from ncekit.errors import InputError
from ncekit.settings import Between, check_fields

PerItem = Literal["item", "window"]
Per = Literal["item", "window", "frame"]
PerPrediction = Literal["item", "window", "frame", "event"]
By = Literal["recording", "folder", "day", "hour"]
Keep = Literal["first", "best"]
Format = Literal["audacity", "raven"]
Threshold = Annotated[float | None, Between(0, 1)]


@dataclass(frozen=True)
class Unit:
    """What a row of an output covers: a whole item, one frame, or a window in seconds."""

    per: Per = "item"
    window: Annotated[float | None, Between(1e-12)] = None
    hop: Annotated[float | None, Between(1e-12)] = None

    def __post_init__(self) -> None:
        check_fields(self, Unit)
        if self.per != "window" and (self.window or self.hop):
            raise InputError(f"window and hop don't apply per {self.per}. Add --per window.")

    def filled(self, window: float, frame_seconds: float) -> "Unit":
        """Return a copy with the default window and hop filled in, where they apply."""
        if self.per != "window":
            return self
        window = self.window or window
        if min(window, self.hop or window) < frame_seconds * 0.999:
            raise InputError(
                f"window and hop must be at least one frame, {frame_seconds:.3g} s. "
                "For more detail, use --per frame."
            )
        return Unit("window", float(window), float(self.hop or window))
