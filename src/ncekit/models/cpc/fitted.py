"""A trained CPC network with all that goes with it, and its form in a model folder."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from ncekit.data.frames import Block
from ncekit.data.outputs import Written, check_output, write_rows
from ncekit.data.pooling import Rows, located, rows_of
from ncekit.data.recordings import Recording, Skips
from ncekit.errors import InputError
from ncekit.evaluation.cpc import CPCMetrics
from ncekit.models import folder
from ncekit.models.cpc.embedding import Embedder
from ncekit.models.cpc.plan import Modules, Plan, build, check_size
from ncekit.nn.network import Reach, SequenceNetwork, SequenceObjective
from ncekit.nn.surprise import Surprise
from ncekit.settings.cpc import Features
from ncekit.settings.rules import check
from ncekit.settings.units import Unit
from ncekit.training.hardware import choose_device, seeded
from ncekit.training.task import Tensors, prefixed, under


@dataclass(frozen=True)
class _Layout:
    plan: Plan
    own_modules: list[Literal["encoder", "context", "predictor"]]
    behind: Annotated[int, Meta(ge=0)]
    ahead: Annotated[int, Meta(ge=0)]


@dataclass(frozen=True)
class Fitted:
    plan: Plan
    own: Modules
    reach: Reach
    objective: SequenceObjective
    untrained: SequenceNetwork
    """The network as it was before its first step: the probe's baseline."""
    surprise: Surprise
    metrics: CPCMetrics

    def index(self, data: Any, skips: Skips) -> list[Recording]:
        return self.plan.domain.index(data, skips)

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

    def rows(
        self, recordings: Sequence[Recording], skips: Skips, unit: Unit, features: Features
    ) -> Iterator[Rows]:
        blocks = self.blocks(recordings, skips, features)
        return rows_of(blocks, recordings, self.plan.filled(unit), self.plan.domain)

    def embed(
        self, data: Any, output: Path, unit: Unit, features: Features, strict: bool
    ) -> Written:
        check_output(output)
        recordings = self.index(data, skips := Skips(strict))
        parts = self.rows(recordings, skips, unit, features)
        columns = located(parts, recordings, lambda values: {"embedding": values})
        return write_rows(output, columns, [x.name for x in recordings], skips)

    def layout(self) -> dict[str, Any]:
        return {"plan": self.plan, "own_modules": self.own.names(), **vars(self.reach)}

    def weights(self) -> Tensors:
        return (
            prefixed("network", self.objective.network.state_dict())
            | prefixed("loss", self.objective.loss.state_dict())
            | prefixed("untrained", self.untrained.state_dict())
            | prefixed("surprise", self.surprise.state_dict())
        )

    @classmethod
    def restore(cls, stored: folder.Stored, own: Modules, device: str) -> "Fitted":
        place = choose_device(device)
        layout = stored.section("network", _Layout)
        if set(layout.own_modules) != set(own.names()):
            needed = "".join(f", {name}=..." for name in layout.own_modules)
            raise InputError(
                f"{stored.path}: was fitted with {'your own' if needed else 'no'} modules, and a "
                f"model never holds code. Load it in Python with ncekit.load(path{needed})."
            )
        check_size(layout.plan)
        with seeded(0):
            objective = build(layout.plan, own).eval()
        untrained = copy.deepcopy(objective.network)
        overlap = layout.plan.domain.overlap + layout.behind
        surprise = Surprise(objective, layout.plan.window, overlap)
        try:
            surprise.load_state_dict(under("surprise", stored.weights))
            objective.network.load_state_dict(under("network", stored.weights))
            objective.loss.load_state_dict(under("loss", stored.weights))
            untrained.load_state_dict(under("untrained", stored.weights))
        except RuntimeError as error:
            cause = str(error).splitlines()[-1].strip()
            if own.names():
                raise InputError(
                    f"{stored.path}: its weights don't fit ({cause}) Pass the modules that it "
                    "was fitted with."
                ) from error
            raise folder.damaged(stored.path / folder.CONFIG, cause) from error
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
