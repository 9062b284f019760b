"""`fedweave run`."""

from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import Assignments, Experiment

app = typer.Typer()


@app.command()
def run(
    experiment: Experiment = None,
    assignments: Assignments = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder. Default: runs/<time>.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
    on: Annotated[
        str | None,
        typer.Option(
            metavar="CONNECTION",
            help="`local` for Flower's simulation, or the name of a SuperLink connection.",
        ),
    ] = None,
) -> None:
    """Train a model across devices, and print its scores."""
    from fedweave.running import run_with_overrides
    from fedweave_core.experiment import parse_assignments
    from server_app.scores.printed import describe

    overrides = parse_assignments(assignments or [])
    result = run_with_overrides(experiment, overrides, out=out, resume=resume, on=on)
    if on is None:  # otherwise the scores came with the ServerApp's log
        typer.echo(describe(result.summary))
    where = "in" if result.summary else "on the server, in"
    typer.echo(f"The model and report are {where} {result.folder}")
