from typing import get_type_hints

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from fedweave.cli import app


def walk(command, *words):
    yield pytest.param(words, command, id=" ".join(words) or "fedweave")
    for name, child in getattr(command, "commands", {}).items():
        yield from walk(child, *words, name)


@pytest.mark.parametrize(("words", "command"), list(walk(get_command(app))))
def test_help_describes_every_parameter_once_and_without_escapes(words, command):
    result = CliRunner().invoke(app, [*words, "--help"], terminal_width=1000)
    assert result.exit_code == 0
    assert command.help and "\\" not in result.stdout
    for parameter in command.params:
        hint = get_type_hints(command.callback, include_extras=True)[parameter.name]
        description = hint.__metadata__[0].help
        assert description, f"{parameter.name} has no description"
        assert result.stdout.count(f"  {description}") == (not getattr(parameter, "hidden", False))
    assert result.stdout.count("required]") == sum(p.required for p in command.params)
