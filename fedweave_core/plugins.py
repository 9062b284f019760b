"""Look up an extractor, head or reader: built in, installed, or the user's own."""

import pkgutil
import sys
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from fedweave_core.errors import SettingsError, suggest


def load_plugin(role: str, name: str, built_in: Mapping[str, str]) -> Any:
    """Import `name`: a key of `built_in`, an entry point, `module:object` or `file.py:object`.

    Entry points are read from the group `fedweave.<role>s`.
    """
    if name in built_in:
        return pkgutil.resolve_name(built_in[name])
    if ":" not in name:
        installed = entry_points(group=f"fedweave.{role}s")
        if name in installed.names:
            return installed[name].load()
        known = [*built_in, *installed.names]
        raise SettingsError(
            f"Unknown {role} '{name}'. {suggest(name, known)} "
            f"Choose from {', '.join(known)}, or name your own as file.py:object."
        )
    source, _, attribute = name.rpartition(":")
    try:
        if source.endswith(".py"):
            return getattr(_import_file(source), attribute)
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, OSError, ValueError) as error:
        raise SettingsError(f"Cannot load the {role} '{name}': {error}") from error


def anchor_plugin(name: str, base: Path) -> str:
    """Make the file in `file.py:object` absolute. Other names pass unchanged."""
    source, _, attribute = name.rpartition(":")
    if not source.endswith(".py"):
        return name
    return f"{(base / Path(source).expanduser()).resolve()}:{attribute}"


@cache
def _import_file(path: str) -> ModuleType:
    spec = spec_from_file_location(f"fedweave_plugin_{Path(path).stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
