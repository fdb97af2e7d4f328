"""All that CPC knows about each kind of data that runs in time."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from ncekit import catalogue
from ncekit.models.cpc.domains.base import Domain

DOMAINS: dict[str, type[Domain]] = {
    kind: catalogue.find("models", name) for kind, name in catalogue.DOMAINS.items()
}
if TYPE_CHECKING:
    Known = Domain
else:
    Known = reduce(or_, DOMAINS.values())  # A stored domain is read as the one that its tag names.
