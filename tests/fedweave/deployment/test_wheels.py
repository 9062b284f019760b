"""Wheels for another machine, from a folder of made-up packages."""

import hashlib
import os
import zipfile

import pytest

from fedweave.deployment.record import FleetError
from fedweave.deployment.wheels import add_wheels, resolve
from fedweave.flower.app_bundle import copy_project

ARM = "cp311-cp311-manylinux_2_28_aarch64"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Add a wheel to the only place where pip is configured to look."""
    index = tmp_path / "index"
    index.mkdir()
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # which, to pip, switches isolation off
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("FEDWEAVE_CACHE", str(tmp_path / "cache"))

    def write(name, version, *needs, tag="py3-none-any"):
        path = index / f"{name}-{version}-{tag}.whl"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += [f"Requires-Dist: {need}" for need in needs]
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines))
            wheel.writestr(f"{name}-{version}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}")
        return path

    return write


def test_the_wheels_are_the_targets_and_are_fetched_once(publish, tmp_path):
    wanted = [
        publish("app", "1", "arm; platform_machine=='aarch64'", "pc; platform_machine=='x86_64'"),
        publish("arm", "1", tag=ARM),
        publish("torch", "2.9", tag=ARM),
    ]
    publish("pc", "1")
    publish("arm", "2", tag="cp311-cp311-manylinux_2_39_aarch64")  # too new a system
    publish("arm", "3", tag="cp312-cp312-manylinux_2_28_aarch64")
    publish("torch", "2.12", "triton", tag=ARM)
    publish("triton", "3")
    stamps = []
    for bundle in (tmp_path / "first", tmp_path / "second"):
        copy_project(bundle / "source")
        lines = add_wheels(bundle, ["app", "torch"], "aarch64", "3.11")
        stamps.append({p: p.stat().st_mtime_ns for p in tmp_path.glob("cache/**/*.whl")})
    assert len(stamps[0]) == 3 and stamps[0] == stamps[1]

    (ours,) = bundle.glob("wheels/fedweave-*.whl")
    assert {path.name for path in bundle.glob("wheels/*")} == {p.name for p in [*wanted, ours]}
    assert set(lines) == {
        "==".join(path.name.split("-")[:2])
        + f" --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
        for path in [*wanted, ours]
    }


def test_torch_and_torchvision_are_cpu_builds_or_refused(publish):
    publish("triton", "3")
    publish("torch", "2.13", "triton")
    with pytest.raises(FleetError, match="PyTorch's CPU index"):
        resolve(["torch"], "x86_64", "3.11")
    publish("torch", "2.13+cpu")
    publish("torchvision", "0.28", "torch==2.13")
    with pytest.raises(FleetError, match="torchvision from the same source"):
        resolve(["torchvision"], "x86_64", "3.11")
    publish("torchvision", "0.28+cpu", "torch==2.13")
    pins = resolve(["torchvision"], "x86_64", "3.11")
    assert list(map(str, pins.values())) == ["2.13+cpu", "0.28+cpu"]


def test_a_missing_package_is_named(publish):
    publish("torch", "2.9")
    with pytest.raises(FleetError, match=r"(?s)Python 3\.11 on aarch64.*lost"):
        resolve(["torch", "lost"], "aarch64", "3.11")


def test_an_index_in_pips_configuration_file_is_used(publish, tmp_path, monkeypatch):
    page = tmp_path / "simple/app/index.html"
    page.parent.mkdir(parents=True)
    wheel = publish("app", "7")
    page.write_text(f'<a href="{wheel.as_uri()}">{wheel.name}</a>')
    index = page.parents[1].as_uri()
    (tmp_path / "pip.conf").write_text(f"[global]\nquiet = 1\nindex-url = {index}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.delenv("PIP_FIND_LINKS")
    assert str(resolve(["app"], "aarch64", "3.11")["app"]) == "7"
