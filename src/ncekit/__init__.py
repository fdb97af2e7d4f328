"""Learning by contrast: noise-contrastive estimation and contrastive predictive coding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ncekit.errors import InputError, InputWarning

if TYPE_CHECKING:
    from ncekit.inference.estimate import estimate
    from ncekit.inference.information import mutual_information
    from ncekit.models.agent.model import Agent
    from ncekit.models.cpc.model import CPC
    from ncekit.models.density.model import Density
    from ncekit.models.images.model import DeepInfoMax, MoCo, SimCLR
    from ncekit.models.loading import load
    from ncekit.models.probing.probe import probe
    from ncekit.models.text.lm.model import LanguageModel
    from ncekit.models.text.word2vec.model import Word2Vec
    from ncekit.noise.fitting import fit_noise

__all__ = [
    "CPC",
    "Agent",
    "DeepInfoMax",
    "Density",
    "InputError",
    "InputWarning",
    "LanguageModel",
    "MoCo",
    "SimCLR",
    "Word2Vec",
    "estimate",
    "fit_noise",
    "load",
    "mutual_information",
    "probe",
]
__version__ = "0.1.0"

# Imported on first use, so that `ncekit --help` and `import ncekit.losses` stay light.
_HOMES = {
    "Agent": "models.agent.model",
    "CPC": "models.cpc.model",
    "DeepInfoMax": "models.images.model",
    "Density": "models.density.model",
    "LanguageModel": "models.text.lm.model",
    "MoCo": "models.images.model",
    "SimCLR": "models.images.model",
    "Word2Vec": "models.text.word2vec.model",
    "estimate": "inference.estimate",
    "fit_noise": "noise.fitting",
    "load": "models.loading",
    "mutual_information": "inference.information",
    "probe": "models.probing.probe",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ncekit' has no attribute {name!r}")
    return getattr(import_module(f"ncekit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
