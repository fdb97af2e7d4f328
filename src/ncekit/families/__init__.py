"""Ready models whose normalising constant is out of reach. Each gives what `estimate` does."""

from ncekit.families.counts import com_poisson
from ncekit.families.networks import ising, truncated_gaussian
from ncekit.families.points import strauss

__all__ = ["com_poisson", "ising", "strauss", "truncated_gaussian"]
