"""Read what a run left in its folder."""

import json
from pathlib import Path
from typing import Any

from fedweave_core.errors import RunError
from fedweave_core.stored.run_layout import METRICS


def read_versioned(path: Path, version: int) -> dict[str, Any] | None:
    """The content of a JSON file that carries `format_version`, or None if there is none."""
    try:
        content = json.loads(path.read_bytes())
        found = content["format_version"]
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError) as error:
        raise RunError(f"{path} is damaged ({error}). Delete it, and resume the run.") from error
    if found != version:
        raise RunError(f"{path} has format {found}. Use the version of fedweave that wrote it.")
    return content


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """A record per round. A last line that a crash cut short is left out."""
    path = folder / METRICS
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        return json.loads(b"[" + b",".join(lines) + b"]")
    except ValueError as error:
        raise RunError(
            f"{path} is damaged ({error}). Move it away to report without it."
        ) from error


def curve(metrics: list[dict[str, Any]], key: str) -> list[tuple[float, float]]:
    """The rounds that have a value for `key`, with that value."""
    return [(record["round"], record[key]) for record in metrics if record.get(key) is not None]
