"""All that CPC knows about each kind of data that runs in time."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from ncekit import catalogue
from ncekit.modalities.sequences import SequenceModality

DOMAINS: dict[str, type[SequenceModality]] = {
    kind: catalogue.find("modalities", name) for kind, name in catalogue.DOMAINS.items()
}
if TYPE_CHECKING:
    Known = SequenceModality
else:
    Known = reduce(or_, DOMAINS.values())  # A stored domain is read as the one that its tag names.
