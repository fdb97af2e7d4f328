"""Settings of the models of text."""

from dataclasses import dataclass
from typing import Annotated, Literal

from ncekit.data.options import TableSettings
from ncekit.settings import Between
from ncekit.training.settings import RunSettings, TrainingSettings

Layout = Literal["auto", "wrapped", "lines"]
Objective = Literal["ranking", "binary", "sampled-softmax", "softmax"]


@dataclass(kw_only=True, eq=False, repr=False)
class TextSettings(TableSettings):
    tokens: Literal["auto", "words", "spaces"] = "auto"
    """words follows Unicode's rules, and spaces is for text that is already tokenised."""
    keep_case: bool = False
    """Don't turn words to lower case. Tokenised text always keeps its case."""
    layout: Layout = "auto"
    """wrapped joins the lines of each paragraph, and lines keeps them. auto looks at each file."""


@dataclass(kw_only=True, eq=False, repr=False)
class LanguageSettings(TextSettings, TrainingSettings):
    objective: Objective = "ranking"
    """ranking and binary NCE learn about as fast. binary also normalises itself."""
    num_noise: Annotated[int | None, Between(1, 65_536)] = None
    """Noise words in each step, which all its tokens share. Default: 512."""
    width: Annotated[int, Between(8, 2048)] = 256
    """Numbers in a word's vector, and in the recurrent state."""
    dropout: Annotated[float | None, Between(0, 0.9)] = None
    """The dropout rate. Default: rises with each pass over the text."""
    min_count: Annotated[int | None, Between(1)] = None
    """Rarer words become <unk>. Default: 2, or 1 if the text has its own <unk>."""


@dataclass(kw_only=True, eq=False, repr=False)
class Word2VecSettings(TextSettings, RunSettings):
    method: Literal["skip-gram", "cbow"] = "skip-gram"
    """skip-gram predicts a word from each neighbour, and cbow from their mean."""
    objective: Literal["negative-sampling", "nce"] = "negative-sampling"
    """nce corrects for the noise, so that scores are log-probabilities."""
    width: Annotated[int, Between(2, 2048)] = 100
    """Numbers in a word's vector."""
    window: Annotated[int, Between(1, 100)] = 5
    """The farthest neighbour, in words."""
    num_noise: Annotated[int, Between(1, 256)] = 5
    """Noise words for each true one."""
    min_count: Annotated[int, Between(1)] = 5
    """Rarer words are left out."""
    subsample: Annotated[float, Between(0, 1)] = 1e-3
    """Words with more than about this share of the text are thinned. 0 keeps them all."""
    epochs: Annotated[int | None, Between(1)] = None
    """Passes over the text. Default: 5, unless steps or minutes is given."""
    threads: Annotated[int | None, Between(1, 1024)] = None
    """How many threads train. Default: one for each core. Only one thread repeats exactly."""
