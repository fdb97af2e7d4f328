"""The one exception and the one warning that mean "look at your input"."""

import warnings


class InputError(ValueError):
    """Bad input. The message names the place, the cause and the remedy."""


class InputWarning(UserWarning):
    """Something was skipped, assumed or cut short, and the work went on."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)
