"""PyTorch modules: encoders, contexts and objectives."""

from ncekit.nn.cpc_loss import CPCLoss
from ncekit.nn.gradient_cache import GradientCache
from ncekit.nn.nce_linear import NCELinear
from ncekit.nn.queue import KeyQueue

__all__ = ["CPCLoss", "GradientCache", "KeyQueue", "NCELinear"]
