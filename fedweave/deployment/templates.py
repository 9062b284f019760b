"""Fill in the templates under deploy/, so that what users typed stays text."""

import json
import shlex
from pathlib import Path
from typing import Any

import jinja2

from fedweave.deployment.record import FleetError
from fedweave_core.paths import write_atomically


def render(template: str, target: Path, **values: Any) -> None:
    """Write deploy/TEMPLATE.j2 into the folder `target`."""
    name = Path(template).name
    text = _TEMPLATES.get_template(f"{template}.j2").render(values)
    target.mkdir(exist_ok=True)
    write_atomically(target / name, text.encode(), mode=0o700 if name.endswith(".sh") else 0o644)


def _literal(value: object) -> str:
    """A systemd value in which `%` is no specifier and no new line can start."""
    text = str(value)
    if not text.isprintable() or text.endswith(("\\", " ")):
        raise FleetError(f"{text!r} cannot be written into a unit file. Choose a plainer name.")
    return text.replace("%", "%%")


def _quoted(value: object) -> str:
    return json.dumps(_literal(value), ensure_ascii=False)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).resolve().parents[2] / "deploy"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {
    "literal": _literal,
    "quoted": _quoted,
    "argument": lambda value: _quoted(value).replace("$", "$$"),
    "shell": lambda value: shlex.quote(str(value)),
    "toml": lambda value: json.dumps(str(value), ensure_ascii=False),
    "compose": lambda value: json.dumps(value, ensure_ascii=False).replace("$", "$$"),
}
