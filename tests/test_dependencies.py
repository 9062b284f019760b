"""pyproject.toml names what the source imports, so that no other package's pins decide it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]


def declared(lines):
    """The distributions in `lines`, and in the extras of ours that they name."""
    for requirement in map(Requirement, lines):
        yield canonicalize_name(requirement.name)
        if requirement.name == "fedweave":
            for extra in requirement.extras:
                yield from declared(PROJECT["project"]["optional-dependencies"][extra])


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_import_comes_from_a_declared_distribution():
    ours = set(declared([*PROJECT["project"]["dependencies"], "fedweave[all]"]))
    provided = {*PACKAGES, *sys.stdlib_module_names} | {
        module
        for module, distributions in packages_distributions().items()
        if ours & set(map(canonicalize_name, distributions))
    }
    undeclared = {
        module: str(path.relative_to(ROOT))
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        for module in imported(path)
        if module not in provided
    }
    assert not undeclared
