"""This installation's own source: as a Flower app to submit, or as a project to install."""

import shutil
import tomllib
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
_TOP_FILES = ("pyproject.toml", "README.md", "LICENSE")


def project_files() -> dict[str, Path]:
    """Each file that building the package needs, by its path in a checkout."""
    in_wheel = _ROOT / "fedweave_project"
    files = {name: (in_wheel if in_wheel.exists() else _ROOT) / name for name in _TOP_FILES}
    project = tomllib.loads(files["pyproject.toml"].read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    if in_wheel.exists():  # which holds these elsewhere than a checkout does
        files |= {name: _ROOT / moved for name, moved in wheel["force-include"].items()}
    for package in wheel["packages"]:
        for path in (_ROOT / package).rglob("*"):
            inner = path.relative_to(_ROOT)
            if path.is_file() and "__pycache__" not in inner.parts:
                files[inner.as_posix()] = path
    return files


def copy_project(target: Path) -> None:
    """Write a folder that `pip install` accepts."""
    for name, source in project_files().items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target / name)


def build_app() -> bytes:
    """The Flower App Bundle (FAB) of the code that is running."""
    from flwr.cli.build import build_fab_from_files

    return build_fab_from_files(project_files())[0]
