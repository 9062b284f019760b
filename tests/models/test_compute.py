"""The choice of the compute device, with stand-ins for a GPU."""

import sys

import pytest
import torch

from models import compute
from models.compute import describe_compute, needs_torch, torch_device
from models.network import TorchClassifier
from tests.toy import spec

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    """One that torch calls available, and whose tensors are the CPU's."""
    ones = torch.ones
    monkeypatch.setattr(compute, "_has_gpu_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Orin")
    monkeypatch.setattr(torch, "ones", lambda *shape, device=None: ones(*shape))
    compute._compute.cache_clear()
    yield
    compute._compute.cache_clear()


def test_a_gpu_that_computes_is_used():
    assert (torch_device(), describe_compute()) == ("cuda", "GPU: Orin")


def test_one_without_kernels_is_tried_once_and_left(monkeypatch, log):
    def fail(*_):
        raise RuntimeError(f"{NO_KERNEL}\nCompile with `TORCH_USE_CUDA_DSA`")

    monkeypatch.setattr(torch, "conv2d", fail)
    monkeypatch.setattr("models.classifier.LinearStart", lambda *_: None)
    classifier = TorchClassifier(spec(), None)
    assert next(classifier.network.parameters()).device.type == torch_device() == "cpu"
    reason = f"torch {torch.__version__} cannot use the GPU: {NO_KERNEL}"
    assert log.messages == [f"Computing on the CPU, as {reason}"]
    assert describe_compute() == f"CPU ({reason})"


def test_it_is_described_without_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert describe_compute() == "CPU (torch is not installed)"


def test_another_missing_library_is_not_blamed_on_torch():
    with pytest.raises(ModuleNotFoundError), needs_torch("This", ""):
        raise ModuleNotFoundError(name="timm")
