"""Fetch the wheels for another machine, so that it installs without internet.

uv chooses the versions, because pip would judge each dependency's markers by this machine.
pip fetches them, because uv cannot.
"""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from fedweave.deployment.record import FleetError
from fedweave_core.paths import cache_dir
from fedweave_core.progress import log
from models.extractors.weights import file_digest

GLIBC_MINOR = 31  # of Ubuntu 20.04, the oldest system that a supported board runs
# Every CUDA build of torch needs one of these, so the resolver goes on to a CPU build.
_NO_CUDA = ("triton<0", "cuda-toolkit<0", "nvidia-cudnn-cu12<0")
_CPU_TORCH = (
    "A device needs a CPU build of torch{}. Add PyTorch's CPU index to pip's configuration, "
    "as in PIP_EXTRA_INDEX_URL=URL, or use --light."
)
_UV_OPTIONS = {
    "find-links": "--find-links",
    "constraint": "--constraints",
    "trusted-host": "--allow-insecure-host",
    "cert": "--cert",
}
# An address may hold a password, which other users could read on a command line.
_UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "proxy": "ALL_PROXY",
}


def add_wheels(bundle: Path, requirements: Sequence[str], platform: str, python: str) -> list[str]:
    """Fill bundle/wheels, fedweave's own included, and return their pins with hashes."""
    log.info("Fetching the wheels for Python %s on %s", python, platform)
    pins = resolve(requirements, platform, python)
    folder = bundle / "wheels"
    folder.mkdir()
    kept = cache_dir() / "wheels" / f"{platform}-{python}"
    kept.mkdir(parents=True, exist_ok=True)
    tags = [f"manylinux_2_{minor}" for minor in range(GLIBC_MINOR, 4, -1)] + ["manylinux2014"]
    with FileLock(kept / "lock"):
        _run(
            "Cannot download the wheels",
            *("pip", "download", "--no-deps", "--only-binary=:all:", "--dest", kept),
            *("--python-version", python, *(f"--platform={tag}_{platform}" for tag in tags)),
            *(f"{name}==={version}" for name, version in pins.items()),
        )
        at_hand = {_release(path): path for path in sorted(kept.glob("*.whl"))}
        for release in pins.items():
            shutil.copy(at_hand[release], folder)
    source = bundle.resolve() / "source"
    _run("Cannot build fedweave's wheel", "pip", "wheel", "--no-deps", "-w", folder, source)
    return [
        "{}=={} --hash=sha256:{}".format(*_release(wheel), file_digest(wheel))
        for wheel in sorted(folder.iterdir())
    ]


def resolve(requirements: Sequence[str], platform: str, python: str) -> dict[str, Version]:
    """The version of each package that the device installs."""
    options, variables = _pip_sources()
    with tempfile.TemporaryDirectory() as folder:
        wanted, limits = Path(folder, "requirements.in"), Path(folder, "constraints.txt")
        wanted.write_text("\n".join(requirements))
        limits.write_text("\n".join(_NO_CUDA))
        try:
            lines = _run(
                f"Cannot find wheels for Python {python} on {platform}",
                *("uv", "pip", "compile", wanted, "--constraints", limits),
                *options,
                *("--no-config", "--no-header", "--no-annotate", "--only-binary=:all:"),
                *("--python", sys.executable, "--python-version", python),
                *("--python-platform", f"{platform}-manylinux_2_{GLIBC_MINOR}"),
                **variables,
            ).split()
        except FleetError as error:
            if any(limit in str(error) for limit in _NO_CUDA):
                raise FleetError(
                    _CPU_TORCH.format(f", and pip finds none for {platform}")
                ) from None
            raise
    pairs = (line.split("==") for line in lines)
    pins = {name: Version(version) for name, version in pairs}
    # Beside a CPU build of torch, a torchvision from another source fails to import.
    if "torchvision" in pins and pins["torchvision"].local != pins["torch"].local:
        raise FleetError(_CPU_TORCH.format(", and a torchvision from the same source"))
    return pins


def _pip_sources() -> tuple[list[str], dict[str, str]]:
    """Where pip is configured to look, as options and variables of uv, which does not read that."""
    listed = _run("Cannot read pip's configuration", "pip", "config", "list", PIP_QUIET="0")
    entries = dict(line.split("=", 1) for line in listed.splitlines())
    settings = {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "download.", ":env:.")
        for key, value in entries.items()
        if key.startswith(section)
    }
    options = ["--index-strategy=unsafe-best-match"]  # like pip, it looks in all of them
    for key, option in _UV_OPTIONS.items():
        options += [f"{option}={value}" for value in settings.get(key, "").split()]
    if settings.get("no-index", "").lower() in ("1", "on", "true", "yes"):
        options.append("--no-index")
    return options, {
        variable: " ".join(settings[key].split())
        for key, variable in _UV_VARIABLES.items()
        if settings.get(key)
    }


def _release(wheel: Path) -> tuple[str, Version]:
    return parse_wheel_filename(wheel.name)[:2]


def _run(failure: str, *arguments: str | Path, **variables: str) -> str:
    command: list[str | Path] = [sys.executable, "-P", "-m", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    if done.returncode:
        raise FleetError(f"{failure}:\n{done.stderr.strip()[-2000:]}")
    return done.stdout
