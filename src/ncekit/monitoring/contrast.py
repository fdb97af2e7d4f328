"""The signs that CPC's network gives, which are about all the channels at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ncekit.cpc.embedding import StatefulRun
from ncekit.cpc.network import Reach, SequenceObjective
from ncekit.data.blending import blend
from ncekit.data.recordings import Floats, Mask, Numbers
from ncekit.data.series.modality import Series
from ncekit.monitoring.signs import RunningMeans, Sign
from ncekit.nce.density.ratio import Ratio, RatioObjective
from ncekit.nce.noise.mixture import Mixture, fit_components
from ncekit.nn.cpc_loss import steady_width

SIGNS = [Sign(kind, span) for kind in ("prediction", "context") for span in (16, 64)]
BANK, AXES, WIDTH, FLOOR = 256, 8, 32, 0.03
FRAMES_A_COMPONENT, MAX_COMPONENTS, MAX_FRAMES = 300, 16, 6000
STEPS, BATCH = 150, 128
SETTLING = 8
"""The frames that a context needs after a start, beyond those that its prediction looks ahead."""


class Contrast(nn.Module):
    """Measures how badly a frame was predicted, and how rare its context is.

    The context's density is learned by NCE in its leading axes, with a mixture as the noise.
    """

    latents: Tensor
    projection: Tensor
    centre: Tensor
    peak: Tensor

    def __init__(self, context_width: int, latent_width: int, components: int) -> None:
        super().__init__()
        axes = min(AXES, context_width)
        self.noise, self.ratio = Mixture(components, axes), Ratio(axes, WIDTH)
        self.register_buffer("latents", torch.zeros(BANK, latent_width))
        self.register_buffer("projection", torch.zeros(context_width, axes))
        self.register_buffer("centre", torch.zeros(context_width))
        self.register_buffer("peak", torch.zeros(()))

    @classmethod
    def fit(cls, contexts: Tensor, latents: Tensor, rng: np.random.Generator) -> "Contrast":
        """Learn from frames of normal data. It uses PyTorch's global generator."""
        centre = contexts.mean(0)
        # The running mean in the last channels takes a hundred frames to settle after a start.
        changing = contexts - centre
        changing[:, len(centre) - steady_width(len(centre)) :] = 0
        axes = torch.linalg.eigh(changing.T.cov().double())[1][:, -AXES:].float()
        projection = axes / (((contexts - centre) @ axes).std(0) + 1e-6)
        points = (contexts - centre) @ projection
        count = int(np.clip(len(points) // FRAMES_A_COMPONENT, 1, MAX_COMPONENTS))
        noise = fit_components(points.double(), count, FLOOR, 1e-2, rng).requires_grad_(False)
        contrast = cls(contexts.shape[1], latents.shape[1], len(noise.means))
        contrast.noise, contrast.centre, contrast.projection = (
            noise,
            centre,
            projection.contiguous(),
        )
        contrast.latents = blend(latents, BANK, gap=SETTLING)
        objective = RatioObjective(contrast.ratio)
        optimiser = torch.optim.AdamW(objective.learner.parameters(), 1e-2, weight_decay=0.3)
        with torch.enable_grad():
            for drawn in noise.sample((STEPS, BATCH)).float():
                data = points[rng.integers(len(points), size=BATCH)]
                optimiser.zero_grad()
                objective(
                    data + FLOOR**0.5 * torch.randn_like(data), drawn, torch.zeros(())
                ).backward()
                optimiser.step()
        contrast.peak = contrast._log_density(contexts).max()
        return contrast

    def forward(self, queries: Tensor, contexts: Tensor, latents: Tensor) -> Tensor:
        """Return (frames, 2). Rarity is scaled like a distance from the centre of a Gaussian."""
        error = (queries @ self.latents.T).logsumexp(1) - (queries * latents).sum(1)
        rarity = (1 + 2 * (self.peak - self._log_density(contexts)).relu()).sqrt()
        return torch.stack([error.asinh(), rarity], 1)

    @torch.no_grad()
    def _log_density(self, contexts: Tensor) -> Tensor:
        points = (contexts - self.centre) @ self.projection
        logs: Tensor = self.noise(points.double()).float() + self.ratio(points).mean(0)
        return logs


class NetworkRun:
    """Runs the network over one unbroken run of ticks, and gives each frame as it is completed."""

    def __init__(self, series: Series, objective: SequenceObjective, reach: Reach) -> None:
        self._front, self._loss = series.frontend, objective.loss
        self._run, self._device = (
            StatefulRun(objective.network, reach),
            objective.network.mean.device,
        )
        self.ahead = min(series.overlap + reach.behind + 1, objective.loss.horizon)
        self._waiting: Numbers | None = None
        self._contexts: Tensor | None = None

    @torch.no_grad()
    def push(self, ticks: Numbers) -> Sequence[Tensor] | None:
        """Return what was predicted for the new frames, their contexts and their latents."""
        front, loss = self._front, self._loss
        before = ticks[:1].repeat(front.lead, 0) if self._waiting is None else self._waiting
        samples = np.concatenate([before, ticks])
        count = (len(samples) - front.lead) // front.hop
        self._waiting = samples[count * front.hop :]
        if not count:
            return None
        frames = front(torch.from_numpy(samples)).to(self._device)
        contexts, latents = self._run.push(self._run.prepare(frames), last=False)
        earlier = contexts[:1].expand(self.ahead, -1) if self._contexts is None else self._contexts
        known, self._contexts = torch.cat([earlier, contexts]).split([count, self.ahead])
        queries = loss._predict(known)[:, self.ahead - 1] + loss._predict_steady(known)
        return [x.float().cpu() for x in (queries, contexts, latents)]


class ContrastRun:
    """Each tick has the measures of the last whole frame, or NaN while a channel is masked."""

    def __init__(self, contrast: Contrast, network: NetworkRun, hop: int) -> None:
        self._contrast, self._network, self._hop = contrast, network, hop
        self._settling = hop * (network.ahead + SETTLING)
        self._last, self._age, self._masked_at = np.full((1, 2), np.nan), 0, 0

    def push(self, held: Numbers, is_masked: Mask) -> Numbers:
        """`held` are ticks in which a missing value is the one before. Returns (ticks, 2)."""
        ages, measures = self._age + 1 + np.arange(len(held)), self._last
        if frames := self._network.push(held):
            measures = np.concatenate([measures, self._contrast(*frames).numpy()])
        masked_at = np.maximum.accumulate(np.where(is_masked, ages, self._masked_at))
        found = measures[ages // self._hop - self._age // self._hop]
        self._last, self._age, self._masked_at = measures[-1:], ages[-1], masked_at[-1]
        return np.where((ages - masked_at > self._settling)[:, None], found, np.nan)


def averaged(measures: Numbers, means: RunningMeans) -> Floats:
    """Turn standardised (ticks, 2) to (ticks, signs, 1)."""
    columns = {"prediction": measures[:, :1], "context": measures[:, 1:]}
    return np.stack([means.push(sign, columns[sign.kind]) for sign in SIGNS], 1, dtype=np.float32)
