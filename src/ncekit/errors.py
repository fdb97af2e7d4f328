"""The exception and the warning that mean "look at your input"."""

import warnings
from importlib.util import find_spec


class InputError(ValueError):
    """Bad input. The message names the place, the cause and the remedy."""


class NoRoomError(InputError):
    """A full disk. It is no fault of the file being read, so that file is never just skipped."""


class InputWarning(UserWarning):
    """Something was skipped, assumed or cut short, and the work went on."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)


def need_extra(extra: str, what: str, *packages: str) -> None:
    """Fail unless the `packages` that an extra installs are there."""
    if not all(map(find_spec, packages)):
        raise InputError(
            f'{what} needs an extra. In a clone of ncekit, run: pip install ".[{extra}]"'
        )
