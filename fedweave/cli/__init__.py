"""The command line. Commands import what they need when they run, so `--help` is instant."""

import sys

import typer

from fedweave.cli import adapt, completion, data, deploy, listen, model, pretrain, run, study
from fedweave.cli.help_page import use_plain_help
from fedweave.shadowing import refuse_shadowing
from fedweave_core.errors import FedweaveError
from fedweave_core.progress import show_log

app = typer.Typer(
    help="Multimodal federated learning for edge devices, on Flower.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (run, data, pretrain, model, listen, adapt, study, completion, deploy):
    app.add_typer(commands.app)
use_plain_help(app)


def main() -> None:
    """Run a command. An error that users can act on is shown without a traceback."""
    show_log()
    try:
        refuse_shadowing()
        app()
    except (FedweaveError, OSError) as error:
        sys.exit(f"Error: {error}")
