"""How text is split into lines and words."""

from dataclasses import dataclass
from typing import Literal

from ncekit.data.options import TableOptions

Layout = Literal["auto", "wrapped", "lines"]


@dataclass(kw_only=True, eq=False, repr=False)
class TextSettings(TableOptions):
    tokens: Literal["auto", "words", "spaces"] = "auto"
    """words follows Unicode's rules, and spaces is for text that is already tokenised."""
    keep_case: bool = False
    """Don't turn words to lower case. Tokenised text always keeps its case."""
    layout: Layout = "auto"
    """wrapped joins the lines of each paragraph, and lines keeps them. auto looks at each file."""
