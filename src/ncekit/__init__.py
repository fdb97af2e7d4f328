"""Learning by contrast: noise-contrastive estimation and contrastive predictive coding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ncekit.errors import InputError, InputWarning

if TYPE_CHECKING:
    from ncekit.models.cpc import CPC
    from ncekit.models.loading import load
    from ncekit.models.probing import probe

__all__ = ["CPC", "InputError", "InputWarning", "load", "probe"]
__version__ = "0.1.0"

# Imported on first use, so that `ncekit --help` and `import ncekit.losses` stay light.
_HOMES = {"CPC": "cpc", "load": "loading", "probe": "probing"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ncekit' has no attribute {name!r}")
    return getattr(import_module(f"ncekit.models.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
