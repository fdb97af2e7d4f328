"""Naming the device without loading PyTorch, which takes a second, where there is no GPU."""

import ctypes
import platform
import sys
from pathlib import Path

AMD_DRIVER = Path("/dev/kfd")


def device_name(name: str) -> str:
    """Return the name of the device that `hardware.choose_device` would choose."""
    if name == "cpu" or (name == "auto" and "torch" not in sys.modules and not _may_have_gpu()):
        return "cpu"
    from ncekit.training.hardware import choose_device

    return str(choose_device(name))


def _may_have_gpu() -> bool:
    """Tell from PyTorch's build and the machine's drivers. In doubt, PyTorch is to be asked."""
    from importlib.metadata import PackageNotFoundError, version

    if platform.system() == "Darwin":
        return True
    try:
        build = version("torch").partition("+")[2]
    except PackageNotFoundError:
        return True
    if build and not build.startswith("cu"):
        return build != "cpu"
    try:
        ctypes.CDLL("nvcuda.dll" if platform.system() == "Windows" else "libcuda.so.1")
    except OSError:
        return AMD_DRIVER.exists()  # A build for AMD's GPUs isn't always marked.
    return True
