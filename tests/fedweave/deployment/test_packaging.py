"""What a device installs."""

import io
import zipfile

import pytest

from fedweave.deployment.requirements import device_requirements
from fedweave.deployment.setup import DeviceSetup
from fedweave.deployment.wheels import resolve
from fedweave.flower.app_bundle import build_app, project_files
from fedweave_core.settings import Settings


def test_the_app_holds_only_what_runs_on_the_server_and_the_devices():
    names = zipfile.ZipFile(io.BytesIO(build_app())).namelist()
    tops = {name.partition("/")[0] for name in names} - {".info", "pyproject.toml"}
    assert tops == {"client_app", "fedweave_core", "models", "server_app", "strategies"}
    # Flower leaves some names out without a word, such as *_test.py.
    code = {n for n in project_files() if n.endswith(".py") and n.partition("/")[0] in tops}
    assert code <= set(names)
    assert build_app() == build_app()  # or each resumed run would cost the devices a cold start


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_every_extractor_resolves_to_aarch64_wheels_for_the_cpu(python):
    modalities = {
        "clip": {"kind": "video", "model": "someone/unknown"},
        "note": {"kind": "text", "extractor": "bert"},
        "wrist": "signal",
    }
    settings = Settings.parse({"modalities": modalities})
    device = DeviceSetup(name="pi", data="samples.csv")
    names = set(
        resolve(device_requirements(device, settings, None, None, gpu=False), "aarch64", python)
    )
    assert {"flwr", "torch", "torchvision", "transformers", "onnxruntime", "av"} <= names
    assert not {"ray", "diffusers", "seglearn", "scikit-learn", "numba", "triton"} & names
    assert not [name for name in names if name.startswith(("nvidia", "cuda"))]
