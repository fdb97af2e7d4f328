"""Every method, domain and kind of network, by name.

The command line, the package's exports and the model folder all follow from these tables. Classes
are named and not imported, so that `--help` loads no PyTorch and `embed` no scikit-learn.
"""

from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple


class Method(NamedTuple):
    model: str
    """Its class, within `models`."""
    settings: str
    """The dataclass of its flags, within `settings`."""
    help: str
    networks: tuple[str, ...] = ()
    """The kinds of network that it can make. If none are named, any."""
    takes: Literal["files", "table", "environment"] = "files"
    alone: bool = False
    """Whether it trains in one process, even under torchrun."""

    @property
    def name(self) -> str:
        return self.model.partition(":")[2]


class Network(NamedTuple):
    trained: str
    """Its class, within `models`."""
    noun: str


METHODS = {
    "cpc": Method(
        "cpc.model:CPC",
        "cpc:CPCSettings",
        "Learn features of sound, series, images or text by prediction.",
        ("sequences", "images", "sentences"),
    ),
    "simclr": Method(
        "images.simclr:SimCLR",
        "images:ViewSettings",
        "Learn features of images from pairs of views.",
        ("images",),
    ),
    "moco": Method(
        "images.moco:MoCo",
        "images:MoCoSettings",
        "Learn features of images from views and a queue of keys.",
        ("images",),
    ),
    "deep-infomax": Method(
        "images.infomax:DeepInfoMax",
        "images:ViewSettings",
        "Learn features of images by matching parts to the whole.",
        ("images",),
    ),
    "density": Method(
        "density.model:Density",
        "density:DensitySettings",
        "Learn the density of a table's rows, to score them and to sample new ones.",
        ("density",),
        takes="table",
    ),
    "lm": Method(
        "lm.model:LanguageModel",
        "text:LanguageSettings",
        "Learn to predict words, to score text and to sample it.",
        ("lm",),
        alone=True,
    ),
    "word2vec": Method(
        "word2vec.model:Word2Vec",
        "text:Word2VecSettings",
        "Learn a vector for each word.",
        ("vectors",),
        alone=True,
    ),
    "agent": Method(
        "agent.model:Agent",
        "agent:AgentSettings",
        "Learn to act in an environment, with CPC as an auxiliary loss.",
        ("agent",),
        takes="environment",
        alone=True,
    ),
}
# CPC's kinds of data that run in time.
DOMAINS = {
    "audio": "sound:Sound",
    "series": "series:Series",
}
# What a model folder can have inside.
NETWORKS = {
    "sequences": Network("cpc.encoder:CPCEncoder", "a model of sound or series"),
    "images": Network("images.encoder:TrainedImageEncoder", "a model of images"),
    "sentences": Network("sentences.encoder:SentenceVectors", "a model of sentences"),
    "vectors": Network("word2vec.encoder:WordVectors", "word vectors"),
    "lm": Network("lm.network:TrainedLanguageModel", "a language model"),
    "density": Network("density.network:TrainedDensity", "a density"),
    "agent": Network("agent.network:TrainedAgent", "an agent"),
}


def find(layer: str, name: str) -> Any:
    return resolve_name(".".join(filter(None, ("ncekit", layer, name))))
