"""What one row of an output stands for."""

from dataclasses import dataclass
from typing import Annotated, Literal

from ncekit.errors import InputError
from ncekit.settings.rules import Between, check_fields

Per = Literal["item", "window", "frame"]
DEFAULT_WINDOW = 1.0


@dataclass(frozen=True)
class Unit:
    per: Per = "item"
    window: Annotated[float | None, Between(0.001, 3600)] = None
    hop: Annotated[float | None, Between(0.001)] = None

    def __post_init__(self) -> None:
        check_fields(self, Unit)
        if self.per != "window" and (self.window or self.hop):
            raise InputError(f"window and hop don't apply per {self.per}. Add --per window.")

    def seconds(self, frame_seconds: float) -> tuple[float, float]:
        """The window and the hop, with their defaults filled in."""
        window = self.window or DEFAULT_WINDOW
        hop = self.hop or window
        if min(window, hop) < frame_seconds * 0.999:
            raise InputError(
                f"window and hop must be at least one frame, {frame_seconds:.3g} s. "
                "For more detail, use --per frame."
            )
        return float(window), float(hop)
