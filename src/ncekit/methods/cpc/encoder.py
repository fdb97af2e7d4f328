"""A trained CPC network with all that goes with it, and its form in a model folder."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import safetensors.torch
import torch
from msgspec import Meta
from torch import nn

from ncekit import folder
from ncekit.data.frames import Block
from ncekit.data.pooling import Rows, rows_of
from ncekit.data.recordings import Floats, Recording, Skips
from ncekit.errors import InputError
from ncekit.evaluation.cpc import CPCMetrics
from ncekit.export import writing
from ncekit.export.writing import Exported
from ncekit.features.destinations import TableOutput
from ncekit.features.passes import Parts, ResumablePass, Written
from ncekit.features.spool import Place
from ncekit.folder.network import StoredNetwork
from ncekit.methods.cpc.embedding import Embedder
from ncekit.methods.cpc.plan import Modules, Plan, build, check_size
from ncekit.nn.contexts import Recurrent
from ncekit.nn.sequences import Reach, SequenceNetwork, SequenceObjective
from ncekit.nn.surprise import Surprise
from ncekit.settings.cpc import Features
from ncekit.settings.rules import check
from ncekit.settings.tables import DEFAULT_OPTIONS, TableOptions
from ncekit.settings.units import Unit
from ncekit.training.hardware import choose_device, seeded
from ncekit.training.task import Tensors, prefixed, snapshot, under


@dataclass(frozen=True)
class _Layout:
    plan: Plan
    own_modules: list[Literal["encoder", "context", "predictor"]]
    behind: Annotated[int, Meta(ge=0)]
    ahead: Annotated[int, Meta(ge=0)]


@dataclass(frozen=True)
class CPCEncoder(StoredNetwork):
    INSIDE, METRICS, OWN = "sequences", CPCMetrics, ("encoder", "context", "predictor")

    plan: Plan
    own: Modules
    reach: Reach
    objective: SequenceObjective
    untrained: SequenceNetwork
    """The network as it was before its first step: the probe's baseline."""
    surprise: Surprise
    metrics: CPCMetrics
    options: TableOptions = DEFAULT_OPTIONS

    def reading(self, options: TableOptions) -> "CPCEncoder":
        return replace(self, options=options)

    def index(self, data: Any, skips: Skips) -> list[Recording]:
        return self.plan.domain.index(data, skips, self.options)

    def blocks(
        self,
        recordings: Sequence[Recording],
        skips: Skips,
        features: Features,
        trained: bool = True,
    ) -> Iterator[Block]:
        check("features", features, Features)
        return self.embedder(features, trained).blocks(recordings, skips)

    def embedder(self, features: Features | Literal["all"], trained: bool = True) -> Embedder:
        network = self.objective.network if trained else self.untrained
        windowed = self.own.encoder is not None or self.own.context is not None
        return Embedder(network, self.plan, self.reach, windowed, features)

    def width(self, features: Features) -> int:
        check("features", features, Features)
        loss = self.objective.loss
        return loss.context_width if features == "c" else loss.latent_width

    @property
    def steady_width(self) -> int:
        """How many of a context's last features are its running mean."""
        context = self.objective.network.context
        return (
            context.steady.out_features if isinstance(context, Recurrent) and context.steady else 0
        )

    def rows(
        self, recordings: Sequence[Recording], skips: Skips, unit: Unit, features: Features
    ) -> Iterator[Rows]:
        blocks = self.blocks(recordings, skips, features)
        return rows_of(blocks, recordings, self.plan.filled(unit), self.plan.domain)

    def transform(self, data: Any, unit: Unit, features: Features) -> Floats:
        parts = self.rows(self.index(data, skips := Skips(strict=True)), skips, unit, features)
        return np.concatenate([rows.values for rows in parts])

    def embed(
        self, data: Any, output: Path, unit: Unit, features: Features, strict: bool, resume: bool
    ) -> Written:
        def columns(recordings: Sequence[Recording], skips: Skips) -> Parts:
            rows = self.rows(recordings, skips, unit, features)
            return (x.named(embedding=x.values) for x in rows)

        identity = repr((self.plan.filled(unit), features))
        return self.write(data, TableOutput(output), columns, identity, strict, resume)

    def write(
        self,
        data: Any,
        output: TableOutput,
        columns: Callable[[Sequence[Recording], Skips], Parts],
        identity: str,
        strict: bool,
        resume: bool,
    ) -> Written:
        """Pass over the data once. `identity` stands for what `columns` does beyond the network."""

        def work(batch: Any) -> tuple[list[Place], Parts]:
            return Place.of(recordings := self.index(batch, skips)), columns(recordings, skips)

        skips = Skips(strict)
        identity += self.digest() + repr(self.options)
        archive = ResumablePass.of(data, self.plan.domain.READS, identity)
        return archive.write(work, output, skips, resume)

    def digest(self, trained: bool = True) -> str:
        """Changes with anything that the network's features depend on."""
        network = self.objective.network if trained else self.untrained
        digest = hashlib.sha256(repr((self.plan, self.reach, network)).encode())
        digest.update(safetensors.torch.save(snapshot(network.state_dict())))
        return digest.hexdigest()

    def modules(self, features: Features) -> list[nn.Module]:
        """Those that turn frames into these features, for a graph."""
        return [self.objective.network, *[self.objective.network.context] * (features == "c")]

    def export(
        self,
        path: Path,
        features: Features,
        after: Sequence[object],
        finish: Callable[[Floats], Floats],
        name: str,
        **notes: Any,
    ) -> Exported:
        """`after` are the modules that follow the features, and `finish` is what they must do."""
        if self.embedder(features).windowed:
            raise InputError(
                "Your own encoder or context has no state that ncekit can carry, so it isn't "
                "exported. Pass module_ to torch.onnx.export, or use stream()."
            )
        # The check runs on the CPU, since a GPU's TF32 rounds by more than it allows.
        network, domain = copy.deepcopy(self.objective.network).cpu().eval(), self.plan.domain

        @torch.no_grad()
        def expected(frames: Floats) -> Floats:
            return finish(network(torch.from_numpy(frames)[None])[features == "z"][0].numpy())

        modules = [*self.modules(features), *after]
        return writing.write(path, domain.frontend, modules, name, domain.notes() | notes, expected)

    def layout(self) -> _Layout:
        return _Layout(self.plan, self.own.names(), **vars(self.reach))  # type: ignore[arg-type]

    def weights(self) -> Tensors:
        return (
            prefixed("network", self.objective.network.state_dict())
            | prefixed("loss", self.objective.loss.state_dict())
            | prefixed("untrained", self.untrained.state_dict())
            | prefixed("surprise", self.surprise.state_dict())
        )

    @classmethod
    def restore(cls, stored: folder.Stored, device: str, **modules: nn.Module) -> "CPCEncoder":
        place, own = choose_device(device), Modules(**modules)
        layout = stored.section("network", _Layout)
        stored.check_modules(layout.own_modules, own.names())
        check_size(layout.plan)
        with seeded(0):
            objective = build(layout.plan, own).eval()
        untrained = copy.deepcopy(objective.network)
        overlap = layout.plan.domain.overlap + layout.behind
        surprise = Surprise(objective, layout.plan.window, overlap)
        with stored.filling(own=bool(own.names())):
            surprise.load_state_dict(under("surprise", stored.weights))
            objective.network.load_state_dict(under("network", stored.weights))
            objective.loss.load_state_dict(under("loss", stored.weights))
            untrained.load_state_dict(under("untrained", stored.weights))
        reach = Reach(layout.behind, layout.ahead)
        return cls(
            layout.plan,
            own,
            reach,
            objective.to(place),
            untrained.to(place),
            surprise.to(place),
            stored.findings(CPCMetrics),
        )
