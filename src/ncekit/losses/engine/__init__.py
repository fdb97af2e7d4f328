"""One engine for every loss that scores queries against keys."""

from torch import Tensor

from ncekit.losses.arguments import Reduction
from ncekit.losses.engine import dense, tiled, whole
from ncekit.losses.engine.contrast import Contrast

__all__ = ["Contrast", "evaluate"]

# Up to this many scores, tiles cost more in calls than they save in passes over memory.
CPU_DENSE, GPU_DENSE = 1 << 20, 1 << 24


def evaluate(
    contrast: Contrast, reduction: Reduction, weights: Tensor | None = None, tally: bool = False
) -> tuple[Tensor, Tensor | None]:
    """Return the rows' losses, each times its weight and then reduced, and their tallies.

    The tallies are those of `combine_counts`, or None without `tally`.
    """
    if contrast.size > (CPU_DENSE if contrast.queries.is_cpu else GPU_DENSE):
        return tiled.evaluate(contrast, reduction, weights, tally)
    if reduction != "none" and weights is None and not tally and whole.suits(contrast):
        return whole.evaluate(contrast, reduction), None
    return dense.evaluate(contrast, reduction, weights, tally)
