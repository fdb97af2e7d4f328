"""What models of text and of images do alike: give each item one vector."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import safetensors.torch
from torch import nn

from ncekit.data.outputs import Columns
from ncekit.data.recordings import Floats
from ncekit.errors import InputError
from ncekit.evaluation.scores import Probed
from ncekit.export.writing import Exported
from ncekit.features.passes import Written
from ncekit.folder.network import StoredNetwork
from ncekit.settings.cpc import Features
from ncekit.settings.units import Unit
from ncekit.training.task import snapshot


@dataclass(frozen=True)
class ItemModel(StoredNetwork):
    ITEM: ClassVar[str]

    metrics: Probed

    @property
    def width(self) -> int:
        raise NotImplementedError

    def rows(self, data: Any) -> Floats:
        """(items, width). An unreadable file is an error, so that rows match inputs."""
        raise NotImplementedError

    def write(
        self,
        data: Any,
        output: Path,
        columns: Callable[[Floats], Columns],
        identity: str,
        strict: bool,
        resume: bool,
    ) -> Written:
        """Stream the `columns` of each item's vector. `identity` stands for that function."""
        raise NotImplementedError

    def export(self, path: Path, after: Sequence[nn.Module], name: str, **notes: Any) -> Exported:
        """Write ONNX for the network and then `after`, whose output is called `name`."""
        raise InputError("A model of text has no form in ONNX. Use it from Python.")

    def digest(self) -> str:
        """Changes with anything that the vectors depend on."""
        digest = hashlib.sha256(repr((self.layout(), self.words())).encode())
        digest.update(safetensors.torch.save(snapshot(self.weights())))
        return digest.hexdigest()

    def transform(self, data: Any, unit: Unit, features: Features = "c") -> Floats:
        self.check(unit.per, features)
        return self.rows(data)

    def embed(
        self, data: Any, output: Path, unit: Unit, features: Features, strict: bool, resume: bool
    ) -> Written:
        self.check(unit.per, features)
        return self.write(data, output, lambda rows: {"embedding": rows}, "", strict, resume)

    def check(self, per: str | None, features: str | None = None) -> None:
        if per not in (None, "item"):
            raise InputError(f"There is a row for each {self.ITEM}, and no {per}s. Drop --per.")
        if features not in (None, "c"):
            raise InputError(f"Each {self.ITEM} has one set of features. Drop --features.")
