"""A small network that says, for each frame of any features, which classes are present."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.labelling.head import Context

PROJECTED, HIDDEN = 64, 32


class FrameLabeller(nn.Module):
    """`each` maps a frame on its own, and `around` gives a logit for each class from its results.

    `each` is linear, so that averaging frames before it, as training does to save memory, is the
    same as averaging after it, as a stream does. Outside a recording, its results count as zeros.
    """

    def __init__(self, width: int, classes: int, context: Context) -> None:
        super().__init__()
        self.each = nn.Linear(width, PROJECTED)
        self.around = DilatedConvolutions(classes, context)


class DilatedConvolutions(nn.Module):
    """Residual convolutions of three taps, each with twice the spacing of the one before."""

    def __init__(self, classes: int, context: Context) -> None:
        super().__init__()
        self.context = context
        self.first = nn.Linear(PROJECTED, HIDDEN)
        self.norm = nn.LayerNorm(HIDDEN, elementwise_affine=False)
        self.taps = nn.ModuleList(nn.Linear(3 * HIDDEN, HIDDEN) for _ in range(context.depth))
        self.last = nn.Linear(HIDDEN, classes)
        nn.init.constant_(self.last.bias, -2)

    def forward(self, frames: Tensor) -> Tensor:
        """Map (frames, PROJECTED) to logits, for all but `context.lag` frames at each end."""
        step = self.context.step
        if (
            torch.onnx.is_in_onnx_export()
        ):  # ONNX has no views, and would copy each frame `step` times.
            return self.of_steps(
                F.avg_pool1d(frames.T[None], step, 1)[0].T if step > 1 else frames, step
            )
        return self.of_steps(frames.unfold(0, step, 1).mean(2), step)

    def of_steps(self, steps: Tensor, spacing: int = 1) -> Tensor:
        """The same for (..., rows, PROJECTED) averages, where a step is `spacing` rows."""
        x = self.first(steps.relu())
        for level, taps in enumerate(self.taps):
            gap, normal = spacing << level, self.norm(x)
            seen = normal[..., : -2 * gap, :], normal[..., gap:-gap, :], normal[..., 2 * gap :, :]
            x = x[..., gap:-gap, :] + taps(torch.cat(seen, -1)).relu()
        logits: Tensor = self.last(self.norm(x))
        return logits


class ClassProbabilities(nn.Module):
    """Turns each class's own logit into probabilities that sum to 1, with the background's first.

    The background's is the chance that no class is present, and the classes divide the rest.
    """

    def forward(self, logits: Tensor) -> Tensor:
        present = F.logsigmoid(logits)
        nothing = (present - logits).sum(1, keepdim=True).exp()
        return torch.cat([nothing, (1 - nothing) * present.softmax(1)], 1)
