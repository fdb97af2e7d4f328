"""The recipe of CPC on sound and series."""

import copy
import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import torch

from ncekit import processes
from ncekit.cpc.assessment import SplitData, assess, with_reference_monitor
from ncekit.cpc.encoder import CPCEncoder
from ncekit.cpc.network import measure_reach
from ncekit.cpc.plan import Modules, build, make_plan
from ncekit.cpc.settings import CPCSettings
from ncekit.cpc.verdict import CPCMetrics
from ncekit.data import windows
from ncekit.data.cache import Stretches, cache_frames
from ncekit.data.recordings import Floats
from ncekit.data.sequence_modality import SURVEYED_SECONDS, SequenceModality
from ncekit.data.series.modality import Series
from ncekit.errors import InputError
from ncekit.outputs.metrics import duration
from ncekit.training.checkpoint import CONTENT
from ncekit.training.gradient import Batch, GradientTask
from ncekit.training.loop import Budget
from ncekit.training.recipe import Recipe, count_parameters

VALIDATION_FRAMES, SCALING_FRAMES, SAME_RECORDING = 4096, 32_768, 4
MIN_READ, READ_A_MINUTE = 270_000, 360_000
STILL_WATCHES = "For alarms, go on to ncekit score anyway: they rest mostly on other signs."
PASSES, MIN_STEPS, MAX_STEPS, PATIENCE = 40, 300, 2000, 6


@dataclass(eq=False, repr=False)
class SequenceRecipe(Recipe[CPCSettings, CPCEncoder]):
    """CPC on recordings: the context of each frame predicts the latents of the frames ahead."""

    modality: type[SequenceModality] = field(kw_only=True)

    def read(self) -> None:
        self.find()
        most = self.read_limit(self.plan.batch_size * self.plan.window, READ_A_MINUTE, MAX_STEPS)
        self.decode(max(MIN_READ, most))

    def find(self) -> None:
        """Find the recordings, and plan and build the network."""
        settings, gather = self.settings, processes.current().all_gather
        domain, self.recordings = self.modality.from_data(settings, self.data, self.skips)
        if len(set(gather(tuple(x.seconds for x in self.recordings)))) > 1:
            raise InputError(
                "The processes found different recordings. Give every machine the same."
            )
        self.plan = plan = make_plan(settings, domain, self.recordings)
        # Built before the slow decoding, so that a fault in a user's module shows at once.
        self.objective = build(plan, Modules(**self.modules))
        self.reach = measure_reach(copy.deepcopy(self.objective.network), plan.window)

    def decode(self, frames: float) -> None:
        """Decode up to so many frames, and split them into training and held-out parts."""
        domain, gather = self.plan.domain, processes.current().all_gather
        seconds = frames * domain.frame_seconds
        self.cache = self.enter(cache_frames(domain, self.recordings, seconds, self.skips))
        stretches = self.cache.stretches
        self.decoded = np.unique(np.concatenate(gather(stretches.recording)))
        parts = self._hold_out(stretches)
        if not all(map(len, parts)):
            raise InputError(
                "There is too little input to both train on and hold out. "
                f"Give more: {duration(3000 * domain.frame_seconds)} in all is a sensible least."
            )
        self.training, self.held_out = parts
        self.frame_counts = np.array(gather([x.length.sum() for x in parts]))
        self.lengths = np.concatenate(gather(stretches.length))

    def build_task(self) -> GradientTask:
        plan, preset, network = self.plan, self.plan.preset, self.objective.network
        count = 1 + SCALING_FRAMES // plan.window
        places = windows.draw(self.training, count, plan.window, self.rng)
        sample = windows.load(self.cache, places, plan.window)
        mean, scale = processes.current().broadcast(preset.scaling(sample.frames[sample.mask]))
        network.mean.copy_(torch.from_numpy(mean))
        network.scale.copy_(torch.from_numpy(scale))
        self.untrained = copy.deepcopy(network).eval().to(self.device)
        self.level = np.abs(sample.frames[sample.mask]).mean(dtype=float)
        self.sketch = _sketch((sample.frames[:16][sample.mask[:16]] - mean) / scale)

        count = max(1, VALIDATION_FRAMES // (plan.batch_size * plan.window))
        held_out = [self._batch(self.held_out, (0.0, 1), self.rng) for _ in range(count)]
        pace = preset.speed_change, preset.slices
        return self.make_task(partial(self._batch, self.training, pace), held_out)

    def make_task(self, *batches: Any) -> GradientTask:
        """Make the task, from the function that draws a batch and the held-out batches."""
        options = self.task_options(self.plan.learning_rate, self.plan.preset.weight_decay)
        return GradientTask(self.objective, *batches, **options)

    def make_batch(self, places: Stretches, paces: Any, slices: int) -> Batch:
        """Return these windows' frames at these speeds, their mask, and recordings' numbers."""
        batch = windows.load(self.cache, places, places.length.max())
        batch = windows.change_speed(batch, paces, self.plan.window, slices)
        return [torch.from_numpy(x) for x in (batch.frames, batch.mask, places.recording)]

    def usual_budget(self) -> Budget:
        frames = int(self.frame_counts[:, 0].mean())
        steps = math.ceil(PASSES * frames / (self.plan.batch_size * self.plan.window))
        return Budget(min(max(steps, MIN_STEPS), MAX_STEPS), patience=PATIENCE)

    def data_identity(self) -> str:
        digest = hashlib.sha256(self.lengths.tobytes()).hexdigest()[:8]
        return f"of {len(self.recordings):,} recordings (lengths {digest}, level {self.level:.4g})"

    def identity(self) -> dict[str, Any]:
        """Compare plans instead of settings, since most defaults follow from the data."""
        sizes = msgspec.json.decode(msgspec.json.encode(self.plan))
        steps, minutes = self.budget().steps, self.settings.minutes
        data = {"data": self.data_identity(), CONTENT: self.sketch, "seed": self.seed}
        budget = {"steps": steps and int(steps), "minutes": minutes and float(minutes)}
        return dict(sizes.pop("domain")) | dict(sizes) | data | budget

    def assess(self) -> CPCEncoder:
        objective, plan, reach = self.objective.eval(), self.plan, self.reach
        data = SplitData(self.recordings, self.cache, self.training, self.held_out)
        verdict, chart = assess(objective, plan, reach, self.run, data)
        self.measure_coverage()
        metrics = CPCMetrics(*self.common_metrics(verdict), chart, coverage=self.coverage)
        modules = Modules(**self.modules)
        fitted = CPCEncoder(metrics, plan, modules, reach, objective, self.untrained, None)
        if isinstance(plan.domain, Series):
            if verdict.outcome != "learned":
                metrics.verdict = replace(
                    verdict, advice=f"{verdict.advice} {STILL_WATCHES}".strip()
                )
            return fitted.calibrated(self.recordings, self.held_out)
        return with_reference_monitor(fitted, data)

    def measure_coverage(self) -> None:
        """Note which recordings could be read, and the share of their time that was."""
        domain = self.plan.domain
        self.readable = [x for x in self.recordings if x.name not in self.skips.causes]
        whole = sum(stop - start for x in self.readable for start, stop in domain.runs(x))
        read = float(self.lengths.sum()) * domain.frame_seconds
        self.coverage = self.skips.share * (1.0 if read > 0.95 * whole else read / whole)

    def describe(self) -> dict[str, str]:
        plan, loss, frame = self.plan, self.objective.loss, self.plan.domain.frame_seconds
        custom = f", with the user's {' and '.join(self.modules)}" if self.modules else ""
        noise = f", {plan.num_noise} for each prediction" if plan.num_noise else ""
        training, held_out = (duration(count * frame) for count in self.frame_counts.sum(0))
        by_time = np.isin(self.held_out.recording, self.training.recording).any()
        return {
            "Model": f"CPC on {plan.domain.title()}{custom}; "
            + count_parameters(self.objective.network),
            **plan.domain.describe(),
            "Features": f"{loss.context_width} for a frame ({loss.latent_width} with z), "
            "and twice that for an item or window",
            "Task": f"predict {duration(plan.horizon * frame)} ahead in windows of "
            f"{duration(plan.window * frame)}; negatives: {plan.negatives_from}{noise}",
            "Data": f"{len(self.readable):,} recording{'s' * (len(self.readable) != 1)}, "
            + duration(sum(recording.seconds for recording in self.readable))
            + f"; {len(self.skips.paths):,} skipped" * bool(self.skips.paths)
            + (f"; sampled {100 * self.coverage:.2g}% of the input, " * (self.coverage < 1))
            + (f"from {len(self.decoded):,} recordings" * (self.coverage < 1))
            + f"; trained on {training}, and held out {held_out} by "
            + ("time" if by_time else "recording"),
        }

    def _hold_out(self, stretches: Stretches) -> tuple[Stretches, Stretches]:
        """Split into training and held-out parts, with copies of a recording counted as one."""
        decoded, gather = self.decoded, processes.current().all_gather
        recordings = [self.recordings[n] for n in decoded]
        copies = self.plan.domain.copies(recordings, SURVEYED_SECONDS).without_crowds()
        copies.report(recordings)
        originals = decoded[copies.original]
        merged = replace(stretches, recording=originals[decoded.searchsorted(stretches.recording)])
        training, held_out = windows.hold_out(
            windows.predictable(merged), self.plan.window, self.rng
        )
        # One process may hold out a recording whose copy was dealt to another.
        unseen = np.concatenate(gather(np.setdiff1d(held_out.recording, training.recording)))
        leaks = np.isin(training.recording, np.intersect1d(unseen, originals[originals != decoded]))
        return training if leaks.all() else training.take(np.flatnonzero(~leaks)), held_out

    def _batch(self, part: Stretches, pace: tuple[float, int], rng: np.random.Generator) -> Batch:
        """Draw windows at random speeds."""
        window, size = self.plan.window, self.plan.batch_size
        together = SAME_RECORDING if self.plan.negatives_from == "recording" else 1
        paces = np.exp(pace[0] * rng.uniform(-1, 1, size))
        lengths = np.ceil(window * paces).astype(np.int64)
        return self.make_batch(windows.draw(part, size, lengths, rng, together), paces, pace[1])


def _sketch(frames: Floats) -> str:
    """Return a checksum of frames that, unlike a hash, survives another machine's rounding."""
    return f"{np.sum(frames * np.random.default_rng(0).standard_normal(frames.shape)):.3g}"
