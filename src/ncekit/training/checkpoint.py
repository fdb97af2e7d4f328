"""A run's whole state in one safetensors file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ncekit import processes
from ncekit.errors import InputError
from ncekit.outputs.files import check_inside_folder, replacing
from ncekit.outputs.folder import differences, metadata
from ncekit.outputs.run import Run
from ncekit.training.task import Task, Tensors, prefixed, under

FORMAT = 2
RESTART = "To start again, give --overwrite in place of --resume."
# The identity's key for a closer check of the data. Early checkpoints lack it.
CONTENT = "data content"
# Settings that may change when a run is resumed.
FREE = {"device", "precision", "strict", "threads", "encoding", "encoder", "context", "predictor"}


def format_of(path: Path | None) -> int:
    """Return the format of the run whose checkpoint this is, or today's for a new run."""
    if path is None or not path.is_file():
        return FORMAT
    with path.open("rb") as file:
        return 1 if metadata(file).get("format") == "1" else FORMAT


@dataclass
class LoopState:
    """Where the loop is, apart from the task's own state."""

    run: Run = field(default_factory=Run)
    best_loss: float | None = None
    recent_losses: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    """The file that a run saves its state to, and resumes from."""

    path: Path
    identity: dict[str, Any]
    """The settings and data that a resumed run must share with the first."""
    format: int = FORMAT
    """That of the run's first checkpoint."""

    def write(self, state: LoopState, task: Task, best: Tensors) -> None:
        """Save the loop's state, the task's state and the best weights, whole or not at all."""
        notes = {"format": self.format, "identity": self._identity(), "standing": state}
        metadata = {name: msgspec.json.encode(note).decode() for name, note in notes.items()}
        tensors = prefixed("task", task.state()) | prefixed("best", best)
        if processes.current().writes:
            with replacing(self.path) as temporary:
                temporary.write_bytes(save(tensors, metadata))

    def exists(self) -> bool:
        """Tell every process whether the first one sees the file."""
        return processes.current().broadcast(self.path.exists())

    def restore(self, task: Task) -> tuple[LoopState, Tensors]:
        """Load the task's state, and return the loop's state and the best weights so far."""
        try:
            found = self._read() if processes.current().writes else (LoopState(), {})
            state, tensors = processes.current().broadcast(found)
            task.load_state(under("task", tensors))
            return state, under("best", tensors)
        except (SafetensorError, msgspec.MsgspecError, KeyError, RuntimeError, OSError) as error:
            raise InputError(
                f"{self.path}: is damaged, or is for another method or other modules. {RESTART}"
            ) from error

    def _read(self) -> tuple[LoopState, Tensors]:
        check_inside_folder(self.path.parent, self.path)
        with safe_open(self.path, "pt") as file:
            notes = {k: msgspec.json.decode(v) for k, v in (file.metadata() or {}).items()}
            self._check(notes)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return msgspec.convert(notes["standing"], LoopState), tensors

    def _identity(self) -> dict[str, Any]:
        return {"processes": processes.current().size} | self.identity

    def _check(self, notes: dict[str, Any]) -> None:
        """Fail unless the checkpoint has a known format, and is of this same run."""
        if notes["format"] not in range(1, FORMAT + 1):
            raise InputError(f"{self.path}: was written by a newer ncekit. Upgrade to resume it.")
        for name, before, now in differences(notes["identity"], self._identity()):
            # A setting that is newer than the checkpoint is absent from it, and was unset.
            is_free = name in FREE or (name == CONTENT and before is None)
            if str(before) != str(now) and not is_free:
                raise InputError(
                    f"{self.path}: the run began with {name} {before}, and now has {now}. "
                    f"Resume with what it began with. {RESTART}"
                )
