"""The group of processes that `torchrun` started for one command. Without it, a group of one."""

import os
import pickle
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ncekit.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
# One process may still be reading long after another has finished.
TIMEOUT = timedelta(days=1)


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank in its group, and the collective operations that the group can do.

    Every process must call the same methods in the same order.
    """

    rank: int = 0
    size: int = 1

    @property
    def writes(self) -> bool:
        """Whether this is the one process that writes files."""
        return self.rank == 0

    def all_gather(self, value: T) -> list[T]:
        """Return each process's value, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            _distributed().all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """Return the first process's value in every process."""
        values = [value]
        if self.size > 1:
            _distributed().broadcast_object_list(values, 0)
        return values[0]

    def maximum(self, *values: float) -> Sequence[float]:
        """Return the maximum of each value over the processes."""
        if self.size == 1:
            return values
        import torch
        import torch.distributed as dist

        dist.all_reduce(largest := torch.tensor(values, dtype=torch.float64), dist.ReduceOp.MAX)
        return largest.tolist()

    def average(self, tensors: Sequence["Tensor"]) -> None:
        """Replace each tensor by its mean over the processes, in place and in one message."""
        if self.size > 1:
            import torch

            _distributed().all_reduce(flat := torch.cat([x.flatten() for x in tensors]) / self.size)
            for x, mean in zip(tensors, flat.split([x.numel() for x in tensors]), strict=True):
                x.copy_(mean.view_as(x))

    def collect(self, items: Iterable[T], folder: Path) -> Iterator[T]:
        """Yield every process's items to the writer, in order of rank, and none to the others."""
        if self.writes:
            yield from items
            for rank in range(1, self.size):
                while item := _receive(rank):
                    yield item[0]
            return
        # They wait in a file of this process's own, so that it works while the writer does.
        with tempfile.TemporaryFile(dir=folder if folder.is_dir() else None) as file:
            for each in items:
                pickle.dump(each, file)
            end = file.tell()
            file.seek(0)
            while file.tell() < end:
                _distributed().send_object_list([[pickle.load(file)]], 0)
        _distributed().send_object_list([[]], 0)


_groups = [ProcessGroup()]


def current() -> ProcessGroup:
    """Return the group that this process has joined, or else a group of one."""
    return _groups[-1]


def threads() -> int:
    """Return how many threads this process may compute in: PyTorch's number, if it is loaded."""
    if torch := sys.modules.get("torch"):
        return int(torch.get_num_threads())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (int(asked) if asked.isdecimal() else 0) or cores or 1


@contextmanager
def joined() -> Iterator[ProcessGroup]:
    """Join the processes that `torchrun` started. In the block, they share out the work."""
    import torch
    import torch.distributed as dist

    backend = "gloo"
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
        # NCCL refuses two processes on one GPU.
        if dist.is_nccl_available() and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= gpus:
            backend = "cpu:gloo,cuda:nccl"
    dist.init_process_group(backend, timeout=TIMEOUT)
    _groups.append(ProcessGroup(dist.get_rank(), dist.get_world_size()))
    try:
        yield current()
    except RuntimeError as error:
        if "gloo" not in str(error) and not isinstance(error, dist.DistError):
            raise
        raise InputError("Another process has stopped. Its own message gives the cause.") from error
    finally:
        _groups.pop()
        dist.destroy_process_group()


def _distributed() -> Any:
    """Only a group of several processes loads PyTorch."""
    return import_module("torch.distributed")


def _receive(rank: int) -> list[Any]:
    box: list[Any] = [None]
    _distributed().recv_object_list(box, rank)
    return list(box[0])
