"""Where torch networks run, and what is said where torch is missing."""

import ctypes
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fedweave_core.errors import MissingExtraError
from fedweave_core.progress import log


class _Compute(NamedTuple):
    device: str
    description: str


def torch_device() -> str:
    """The GPU if this torch can compute on it, and else the CPU."""
    return _compute().device


def describe_compute() -> str:
    """The same choice in words, with the reason if a GPU goes unused."""
    return _compute().description


@contextmanager
def needs_torch(subject: str, remedy: str) -> Iterator[None]:
    """Wrap what may import torch, or a library that is built on it."""
    try:
        yield
    except Exception as error:
        if not _lacks_torch(error):
            raise
        raise MissingExtraError(
            f"{subject} needs torch, which is not installed here. {remedy}"
        ) from error


@cache
def _compute() -> _Compute:
    if not _has_gpu_driver():  # which spares the import
        return _Compute("cpu", "CPU")
    if not _has_torch():
        return _Compute("cpu", "CPU (torch is not installed)")
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch's own take a screen
        if not torch.cuda.is_available():
            return _Compute("cpu", f"CPU (torch {torch.__version__} sees no GPU)")
        # TF32 would make a sample's features depend on its batch, and differ from a CPU's.
        torch.backends.cudnn.allow_tf32 = False
        try:
            # A card is "available" even if torch, cuBLAS or cuDNN has no kernels for it.
            ones = torch.ones(1, 2, 4, 4, device="cuda")
            torch.conv2d(ones @ ones, ones).sum().item()
            return _Compute("cuda", f"GPU: {torch.cuda.get_device_name()}")
        except Exception as error:  # torch raises several unrelated kinds
            cause = str(error).strip().partition("\n")[0]
    reason = f"torch {torch.__version__} cannot use the GPU: {cause}"
    log.warning("Computing on the CPU, as %s", reason)
    return _Compute("cpu", f"CPU ({reason})")


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's, which torch also calls "cuda"
    return True


def _has_torch() -> bool:
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError:
        return False
    return True


def _lacks_torch(error: BaseException | None) -> bool:
    if not isinstance(error, ModuleNotFoundError):
        return error is not None and _lacks_torch(error.__cause__)
    library = (error.name or "").partition(".")[0]
    return library in ("torch", "torchvision", "timm", "transformers") and not _has_torch()
