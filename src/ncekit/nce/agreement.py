"""What was seen beside what a fitted model expects, ready to be drawn."""

from dataclasses import dataclass

from ncekit.data.recordings import Numbers


@dataclass(frozen=True)
class Agreement:
    across: str
    up: str
    """The titles of the axes."""
    places: Numbers
    seen: Numbers
    expected: Numbers
    errors: Numbers
    """The standard deviation of what is seen, if the model is right."""
