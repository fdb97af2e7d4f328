"""Choosing the device and the precision, sharing out cores, and seeding without side effects."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ncekit.errors import InputError, warn
from ncekit.precision import has_bfloat16
from ncekit.training.settings import Precision


def choose_device(name: str) -> torch.device:
    """Return the named device after trying it. `auto` falls back to the CPU, and says so."""
    best = torch.accelerator.current_accelerator(check_available=True) if name == "auto" else name
    try:
        return _try_device(best or "cpu")
    except Exception as error:  # Each backend has its own way to say no.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        problem = f"The device '{best}' isn't available here ({cause or type(error).__name__})"
        if name != "auto":
            raise InputError(f"{problem}. Use cpu or auto.") from error
    warn(f"{problem}, so the CPU is used. --device cpu skips this trial.")
    return torch.device("cpu")


def _try_device(device: str | torch.device) -> torch.device:
    """Run a product and a convolution, since a listed GPU may be too old, or have no memory."""
    ones = torch.ones(1, 1, 2, 2, device=device, dtype=torch.float32)
    torch.conv2d(ones @ ones, ones).cpu()
    return ones.device


def choose_precision(name: Precision, device: torch.device) -> Precision:
    """Resolve `auto` for this device, and warn if bfloat16 would be emulated."""
    if name == "auto":
        return "bf16" if has_bfloat16(device) else "fp32"
    if name == "bf16" and not has_bfloat16(device):
        warn("This hardware has no bfloat16, so training will be slow. Prefer --precision fp32.")
    return name


@contextmanager
def autocast(module: nn.Module, device: torch.device, enabled: bool) -> Iterator[None]:
    """Run `module` in bfloat16 within the block, but for its recurrent layers on a GPU.

    CUDA would run those in float16, whatever was asked for, and their gradients would underflow.
    """

    def pause(_: nn.Module, *arguments: Any) -> Any:
        paused.enter_context(torch.autocast(device.type, enabled=False))
        return tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, arguments)

    region = torch.autocast(device.type, torch.bfloat16, enabled=enabled)
    with region, ExitStack() as hooks, ExitStack() as paused:
        for layer in module.modules() if enabled else ():
            if (
                isinstance(layer, nn.RNNBase | nn.RNNCellBase)
                and not next(layer.parameters()).is_cpu
            ):
                hooks.enter_context(layer.register_forward_pre_hook(pause, with_kwargs=True))
                hooks.enter_context(layer.register_forward_hook(lambda *_: paused.close()))
        yield


@contextmanager
def workers(count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield threads for inference, in each of which PyTorch takes one core.

    On pieces that fit the processor's cache, that beats sharing out each operation.
    """

    def set_up() -> None:
        torch.get_num_threads()  # PyTorch gives a new thread its default at the first call.
        torch.set_num_threads(1)
        torch.set_grad_enabled(False)

    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(count, initializer=set_up) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


@contextmanager
def seeded(*key: int, device: torch.device | None = None) -> Iterator[np.random.Generator]:
    """Seed PyTorch from `key` within the block, and yield a NumPy generator seeded likewise."""
    rng = np.random.default_rng(key)
    seed = int(rng.integers(2**63))
    others = [] if device is None or device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=others[0].type if others else "cpu"):
        torch.default_generator.manual_seed(seed)
        for other in others:
            state = torch.Generator(other).manual_seed(seed).get_state()
            torch.get_device_module(other).set_rng_state(state, other)
        yield rng
