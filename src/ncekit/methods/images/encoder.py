"""A trained network of images: its embeddings, and its form in a model folder."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from msgspec import Meta
from torch import nn

from ncekit import folder, processes
from ncekit.data.images import sources
from ncekit.data.images.decoding import Pixels
from ncekit.data.images.sources import Picture
from ncekit.data.outputs import Columns
from ncekit.data.recordings import Floats, Ints, Skips
from ncekit.encoders.base import ItemModel
from ncekit.evaluation.images import ImageMetrics
from ncekit.export import images as onnx
from ncekit.export.writing import Exported
from ncekit.features.destinations import TableOutput
from ncekit.features.passes import Parts, ResumablePass, Written
from ncekit.features.spool import Place
from ncekit.nn.images.network import GridNetwork, ImageNetwork
from ncekit.progress import progress
from ncekit.settings.images import MAX_SIZE, MIN_SIZE
from ncekit.training.hardware import choose_device, seeded
from ncekit.training.task import Tensors, prefixed, under

PIXELS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Layout:
    grid: bool
    """Whether each patch is encoded alone."""
    size: Annotated[int, Meta(ge=MIN_SIZE, le=MAX_SIZE, multiple_of=8)]
    width: Annotated[int, Meta(ge=8, le=2048)] | None
    """None for a user's own encoder."""

    def build(self, encoder: nn.Module | None) -> ImageNetwork:
        return (GridNetwork if self.grid else ImageNetwork)(self.size, self.width, encoder)


@dataclass(frozen=True)
class TrainedImageEncoder(ItemModel):
    INSIDE, METRICS, OWN, ITEM = "images", ImageMetrics, ("encoder",), "image"

    plan: Layout
    network: ImageNetwork
    untrained: ImageNetwork

    @property
    def width(self) -> int:
        return int(embedded(self.network, np.zeros((1, *[self.plan.size] * 2, 3), "f2")).shape[1])

    def decoded(self, pictures: Sequence[Picture], skips: Skips) -> Iterator[tuple[Ints, Pixels]]:
        with progress("Embedding") as update:
            for numbers, pixels in sources.decoded(pictures, self.plan.size, skips):
                yield numbers, pixels
                update((numbers[-1] + 1) / len(pictures))

    def rows(self, data: Any) -> Floats:
        chunks = self.decoded(sources.find(data, skips := Skips(strict=True)), skips)
        return np.concatenate([embedded(self.network, pixels) for _, pixels in chunks])

    def write(
        self,
        data: Any,
        output: Path,
        columns: Callable[[Floats], Columns],
        identity: str,
        strict: bool,
        resume: bool,
    ) -> Written:
        archive, skips = (
            ResumablePass.of(data, sources.SUFFIXES, identity + self.digest()),
            Skips(strict),
        )
        stacked = not archive.files or any(x.suffix.lower() == ".npy" for x in archive.files)

        def parts(pictures: Sequence[Picture], owners: Ints) -> Parts:
            for numbers, pixels in self.decoded(pictures, skips):
                rows = {"row": np.array([pictures[n].row or 0 for n in numbers])} if stacked else {}
                rows, first = rows | columns(embedded(self.network, pixels)), 0
                for owner, same in groupby(owners[numbers].tolist()):
                    own = slice(first, first := first + len(list(same)))
                    yield owner, {name: x[own] for name, x in rows.items()}

        def work(batch: Any) -> tuple[list[Place], Parts]:
            pictures, own = sources.find(batch, skips), processes.current()
            starts = np.array([not x.row for x in pictures])
            share = slice(*(len(pictures) * n // own.size for n in (own.rank, own.rank + 1)))
            places = [Place(x.name) for x in pictures if not x.row]
            return places, parts(pictures[share], (starts.cumsum() - 1)[share])

        return archive.write(work, TableOutput(output), skips, resume)

    def export(self, path: Path, after: Sequence[nn.Module], name: str, **notes: Any) -> Exported:
        network = nn.Sequential(copy.deepcopy(self.network).cpu(), *after)
        return onnx.write(path, network, self.plan.size, name, notes)

    def layout(self) -> Layout:
        return self.plan

    def weights(self) -> Tensors:
        trained, untrained = self.network.state_dict(), self.untrained.state_dict()
        return prefixed("network", trained) | prefixed("untrained", untrained)

    @classmethod
    def restore(cls, stored: folder.Stored, device: str, **own: nn.Module) -> "TrainedImageEncoder":
        place, plan = choose_device(device), stored.section("network", Layout)
        stored.check_modules(["encoder"] * (not plan.width), list(own))
        with seeded(0):
            network = plan.build(own.get("encoder")).eval()
        untrained = copy.deepcopy(network)
        with stored.filling(own=bool(own)):
            network.load_state_dict(under("network", stored.weights))
            untrained.load_state_dict(under("untrained", stored.weights))
        return cls(stored.findings(ImageMetrics), plan, network.to(place), untrained.to(place))


def as_tensor(pixels: Pixels) -> torch.Tensor:
    """(images, 3, size, size)."""
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).float()


@torch.no_grad()
def embedded(network: ImageNetwork, pixels: Pixels | torch.Tensor) -> Floats:
    images = pixels if isinstance(pixels, torch.Tensor) else as_tensor(pixels)
    pieces = images.split(max(1, PIXELS_AT_ONCE // images.shape[-1] ** 2))
    return torch.cat([network(x.to(network.mean.device)).cpu() for x in pieces]).numpy()
