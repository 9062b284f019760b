"""`fedweave sweep` and `fedweave report`."""

from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import Assignments

app = typer.Typer()


@app.command()
def sweep(
    file: Annotated[Path, typer.Argument(metavar="SWEEP.yaml", help="The grid and the seeds.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The sweep's folder. Finished runs in it are kept.")
    ],
    assignments: Assignments = None,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Runs at a time. Default: one a core, at most 8."),
    ] = None,
) -> None:
    """Run a grid of settings over seeds, and rank it by validation score."""
    from fedweave.sweeps import sweep_with_overrides
    from fedweave_core.experiment import parse_assignments
    from server_app.report.sweep import MARKDOWN

    result = sweep_with_overrides(file, parse_assignments(assignments or []), out=out, jobs=jobs)
    typer.echo((result.folder / MARKDOWN).read_text("utf-8"))
    typer.echo(f"The tables and report are in {result.folder}")


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run or a sweep.")],
) -> None:
    """Write report.html for a run or a sweep, finished or not."""
    from fedweave_core.stored.run_layout import REPORT
    from server_app.report import write_report
    from server_app.report.sweep import PLAN, write_sweep_report

    write = write_sweep_report if (folder / PLAN).exists() else write_report
    write(folder)
    typer.echo(folder / REPORT)
