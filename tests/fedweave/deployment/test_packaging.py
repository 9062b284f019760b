"""What a device installs."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fedweave.flower.app_bundle import build_app, project_files


def test_the_app_holds_only_what_runs_on_the_server_and_the_devices():
    names = zipfile.ZipFile(io.BytesIO(build_app())).namelist()
    tops = {name.partition("/")[0] for name in names} - {".info", "pyproject.toml"}
    assert tops == {"client_app", "fedweave_core", "models", "server_app", "strategies"}
    # Flower leaves some names out without a word, such as *_test.py.
    code = {n for n in project_files() if n.endswith(".py") and n.partition("/")[0] in tops}
    assert code <= set(names)
    assert build_app() == build_app()  # or each resumed run would cost the devices a cold start


@pytest.mark.slow
def test_a_device_resolves_to_aarch64_wheels_without_ray_or_diffusers():
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--no-annotate"]
    command += ["--extra", "video", "--extra", "text", "--only-binary", ":all:"]
    command += ["--python-version", "3.11", "--python-platform", "aarch64-manylinux_2_35"]
    pins = subprocess.check_output(command, cwd=Path(__file__).parents[3])
    names = {line.partition("==")[0] for line in pins.decode().splitlines()}
    assert {"flwr", "torch", "onnxruntime", "av"} <= names
    assert not {"ray", "diffusers"} & names
