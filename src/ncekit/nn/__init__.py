"""PyTorch modules: encoders, contexts and objectives."""

from ncekit.nn.cpc_loss import CPCLoss

__all__ = ["CPCLoss"]
