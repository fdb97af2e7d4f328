"""The signs that the network gives, which are about all the channels at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ncekit.data.blending import blend
from ncekit.data.recordings import Floats, Mask, Numbers
from ncekit.monitoring.monitor import Forecaster, PredictionRun, prediction_error
from ncekit.monitoring.signs import RunningMeans, Sign
from ncekit.nce.density.ratio import Ratio, RatioObjective
from ncekit.nce.noise.mixture import Mixture, fit_components
from ncekit.nn.cpc_loss import steady_width

NETWORK_SIGNS = [Sign(kind, span) for kind in ("prediction", "context") for span in (16, 64)]
BANK, AXES, WIDTH, FLOOR = 256, 8, 32, 0.03
FRAMES_A_COMPONENT, MAX_COMPONENTS, MEASURED_FRAMES = 300, 16, 6000
STEPS, BATCH = 150, 128
SETTLING = 8
"""The frames that a context needs after a start, beyond those that its prediction looks ahead."""


class NetworkMeasures(nn.Module):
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
    def fit(cls, contexts: Tensor, latents: Tensor, rng: np.random.Generator) -> "NetworkMeasures":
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
        measures = cls(contexts.shape[1], latents.shape[1], len(noise.means))
        measures.noise, measures.centre = noise, centre
        measures.projection = projection.contiguous()
        measures.latents = blend(latents, BANK, gap=SETTLING)
        objective = RatioObjective(measures.ratio)
        optimiser = torch.optim.AdamW(objective.learner.parameters(), 1e-2, weight_decay=0.3)
        with torch.enable_grad():
            for drawn in noise.sample((STEPS, BATCH)).float():
                data = points[rng.integers(len(points), size=BATCH)]
                data = data + FLOOR**0.5 * torch.randn_like(data)
                optimiser.zero_grad()
                objective(data, drawn, torch.zeros(())).backward()
                optimiser.step()
        measures.peak = measures._log_density(contexts).max()
        return measures

    def forward(self, predicted: Tensor, contexts: Tensor, latents: Tensor) -> Tensor:
        """Return (frames, 2). Rarity is scaled like a distance from the centre of a Gaussian."""
        rarity = (1 + 2 * (self.peak - self._log_density(contexts)).relu()).sqrt()
        return torch.stack([prediction_error(predicted, latents, self.latents), rarity], 1)

    @torch.no_grad()
    def _log_density(self, contexts: Tensor) -> Tensor:
        points = (contexts - self.centre) @ self.projection
        logs: Tensor = self.noise(points.double()).float() + self.ratio(points).mean(0)
        return logs


class NetworkRun:
    """Runs the network over an unbroken run of samples, and gives each frame once it is whole."""

    def __init__(self, forecaster: Forecaster) -> None:
        self._front, self._device = forecaster.modality.frontend, forecaster.device
        self._run, self._predictions = forecaster.begin(), PredictionRun(forecaster)
        self._waiting: Numbers | None = None

    @torch.no_grad()
    def push(self, samples: Numbers) -> Sequence[Tensor] | None:
        """Return what was predicted for the new frames, their contexts and their latents."""
        front = self._front
        before = samples[:1].repeat(front.lead, 0) if self._waiting is None else self._waiting
        samples = np.concatenate([before, samples])
        count = (len(samples) - front.lead) // front.hop
        self._waiting = samples[count * front.hop :]
        if not count:
            return None
        contexts, latents = self._run(front(torch.from_numpy(samples)).to(self._device))
        return [x.float().cpu() for x in (self._predictions.push(contexts), contexts, latents)]


class MeasureRun:
    """Gives each sample the measures of the last whole frame, or NaN while a channel is masked."""

    def __init__(self, measures: NetworkMeasures, forecaster: Forecaster) -> None:
        self._measures, self._network = measures, NetworkRun(forecaster)
        self._hop = forecaster.modality.frontend.hop
        self._settling = self._hop * (forecaster.ahead + SETTLING)
        self._last, self._age, self._masked_at = np.full((1, 2), np.nan), 0, 0

    def push(self, filled: Numbers, is_masked: Mask) -> Numbers:
        """`filled` are samples in which a missing value is the one before. Returns (samples, 2)."""
        ages, measures = self._age + 1 + np.arange(len(filled)), self._last
        if frames := self._network.push(filled):
            measures = np.concatenate([measures, self._measures(*frames).numpy()])
        masked_at = np.maximum.accumulate(np.where(is_masked, ages, self._masked_at))
        found = measures[ages // self._hop - self._age // self._hop]
        self._last, self._age, self._masked_at = measures[-1:], ages[-1], masked_at[-1]
        return np.where((ages - masked_at > self._settling)[:, None], found, np.nan)


def network_signs(measures: Numbers, means: RunningMeans) -> Floats:
    """Average standardised measures (samples, 2) into signs (samples, signs, 1)."""
    columns = {"prediction": measures[:, :1], "context": measures[:, 1:]}
    return np.stack(
        [means.push(sign, columns[sign.kind]) for sign in NETWORK_SIGNS], 1, dtype=np.float32
    )
