"""Learning by contrast: noise-contrastive estimation and contrastive predictive coding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ncekit import catalogue
from ncekit.errors import InputError, InputWarning

if TYPE_CHECKING:
    from ncekit.counting.count import count
    from ncekit.inference.estimation.estimate import estimate
    from ncekit.inference.information.measure import mutual_information
    from ncekit.inference.information.ranking import rank_columns
    from ncekit.inspection import inspect
    from ncekit.job.label import label
    from ncekit.labelling.active.suggest import suggest
    from ncekit.labelling.probe import probe
    from ncekit.labelling.search.search import search
    from ncekit.loading import load
    from ncekit.methods.agent.model import Agent
    from ncekit.methods.cpc.model import CPC
    from ncekit.methods.density.model import Density
    from ncekit.methods.images.infomax import DeepInfoMax
    from ncekit.methods.images.moco import MoCo
    from ncekit.methods.images.simclr import SimCLR
    from ncekit.methods.lm.model import LanguageModel
    from ncekit.methods.word2vec.model import Word2Vec
    from ncekit.noise.fitting import fit_noise
    from ncekit.reviewing.review import review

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
    "count",
    "estimate",
    "fit_noise",
    "inspect",
    "label",
    "load",
    "mutual_information",
    "probe",
    "rank_columns",
    "review",
    "search",
    "suggest",
]
__version__ = "0.1.0"

# Imported on first use, so that `ncekit --help` and `import ncekit.losses` stay light.
_HOMES = {
    "count": "counting.count:count",
    "estimate": "inference.estimation.estimate:estimate",
    "fit_noise": "noise.fitting:fit_noise",
    "inspect": "inspection:inspect",
    "label": "job.label:label",
    "load": "loading:load",
    "mutual_information": "inference.information.measure:mutual_information",
    "probe": "labelling.probe:probe",
    "rank_columns": "inference.information.ranking:rank_columns",
    "review": "reviewing.review:review",
    "search": "labelling.search.search:search",
    "suggest": "labelling.active.suggest:suggest",
}


def __getattr__(name: str) -> Any:
    if name == "families":
        return import_module("ncekit.families")
    homes = _HOMES | {x.name: x.model for x in catalogue.METHODS.values()}
    if name not in homes:
        raise AttributeError(f"module 'ncekit' has no attribute {name!r}")
    return catalogue.find(homes[name])


def __dir__() -> list[str]:
    return __all__
