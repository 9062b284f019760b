"""Plain `--help` pages, around two faults of the typer versions that Flower allows."""

from typing import get_type_hints

import click
import typer
from typer.core import TyperArgument, TyperCommand


def use_plain_help(app: typer.Typer) -> None:
    """Give every command under `app` a plain help page."""
    for command in app.registered_commands:
        command.cls = _PlainCommand
    for group in app.registered_groups:
        if group.typer_instance:
            use_plain_help(group.typer_instance)


class _PlainCommand(TyperCommand):
    def format_arguments(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """From 8.5, click would list the arguments a second time."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        hints = get_type_hints(self.callback, include_extras=True)
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            title = "Options"
            if isinstance(parameter, TyperArgument):
                title = "Arguments"
                # From 8.5, click's constructor erases the text that typer has just stored.
                parameter.help = hints[str(parameter.name)].__metadata__[0].help
            if record := parameter.get_help_record(ctx):
                # Typer escapes brackets wherever rich is installed, even if rich will not print.
                sections.setdefault(title, []).append((record[0], record[1].replace("\\[", "[")))
        for title, rows in sorted(sections.items()):
            with formatter.section(title):
                formatter.write_dl(rows)
