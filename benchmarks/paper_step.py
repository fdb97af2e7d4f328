"""One training step of the 2018 model: ncekit's, beside the same model written plainly."""

import statistics
import time
from collections.abc import Callable

import torch
from common import header, row, size
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.cpc.plan import build, make_plan
from ncekit.cpc.settings import CPCSettings
from ncekit.data.recordings import Recording
from ncekit.data.sound.modality import Sound
from ncekit.precision import has_bfloat16
from ncekit.training.gradient import GradientTask

BATCH, HOP, HORIZON, NOISE = 8, 160, 12, 128
FRAMES, ROUNDS = size((128, 5), (13, 1))
CPU = torch.device("cpu")


class Plain(nn.Module):
    """Channels-first convolutions, and 128 gathered negatives for each position."""

    def __init__(self, score: Callable[[list[Tensor], list[Tensor], Tensor], list[Tensor]]) -> None:
        super().__init__()
        layers = []
        for inputs, stride in zip((1, 512, 512, 512, 512), (5, 4, 2, 2, 2), strict=True):
            layers += [nn.Conv1d(inputs, 512, 2 * stride, stride), nn.ReLU()]
        self.encoder, self.context = nn.Sequential(*layers), nn.GRU(512, 256, batch_first=True)
        self.predictors = nn.ModuleList(nn.Linear(256, 512, bias=False) for _ in range(HORIZON))
        self.score = score

    def forward(self, frames: Tensor, *_: Tensor) -> Tensor:
        latents = self.encoder(F.pad(frames.view(BATCH, 1, -1), (305, 0))).mT
        contexts = self.context(latents)[0][:, :-HORIZON]
        noise = latents.flatten(0, 1)[torch.randint(BATCH * FRAMES, (*contexts.shape[:2], NOISE))]
        futures = [latents[:, k : FRAMES - HORIZON + k] for k in range(1, HORIZON + 1)]
        scores = self.score([predict(contexts) for predict in self.predictors], futures, noise)
        return -torch.stack(scores).log_softmax(-1)[..., 0].mean()


def step_by_step(predictions: list[Tensor], futures: list[Tensor], noise: Tensor) -> list[Tensor]:
    """For each step ahead, put the true future before the negatives, multiply and sum."""
    return [
        (torch.cat([future[:, :, None], noise], 2) * prediction[:, :, None]).sum(3)
        for prediction, future in zip(predictions, futures, strict=True)
    ]


def batched(predictions: list[Tensor], futures: list[Tensor], noise: Tensor) -> list[Tensor]:
    """The same scores by one batched product, as a careful engineer would write them."""
    queries = torch.stack(predictions, 2)
    true = (queries * torch.stack(futures, 2)).sum(3, keepdim=True)
    return list(torch.cat([true, queries @ noise.mT], 3).unbind(2))


def ours() -> nn.Module:
    plan = make_plan(
        CPCSettings(preset="paper"), Sound("paper", 16_000), [Recording("", None, 16_000, 60.0)]
    )
    assert (plan.batch_size, plan.window, plan.horizon, plan.num_noise) == (
        BATCH,
        128,
        HORIZON,
        NOISE,
    )
    return build(plan)


def task(objective: nn.Module, precision: str) -> GradientTask:
    batch = (
        torch.randn(BATCH, FRAMES, HOP),
        torch.ones(BATCH, FRAMES, dtype=torch.bool),
        torch.arange(BATCH),
    )
    return GradientTask(
        objective, lambda _: batch, [], learning_rate=2e-4, seed=0, device=CPU, precision=precision
    )


def main() -> None:
    tasks = {
        "Plain, float32": task(Plain(step_by_step), "fp32"),
        "Plain, with its scores in one batched product": task(Plain(batched), "fp32"),
        "ncekit, float32": task(ours(), "fp32"),
    }
    if has_bfloat16(CPU):
        tasks["ncekit, bfloat16"] = task(ours(), "bf16")
    times = {name: [] for name in tasks}
    for step in range(1 + ROUNDS):
        for name, each in tasks.items():
            began = time.perf_counter()
            each.step(step, 0.0)
            times[name].append(time.perf_counter() - began)
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    header("Step", "Seconds", "Times faster than plain")
    for name, seconds in medians.items():
        row(name, f"{seconds:.2f}", f"{medians['Plain, float32'] / seconds:.1f}")
    if not has_bfloat16(CPU):
        row("ncekit, bfloat16", "not measured: this processor has no bfloat16", "")


if __name__ == "__main__":
    main()
