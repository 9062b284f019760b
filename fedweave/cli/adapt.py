"""`fedweave adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import ModelsDir

app = typer.Typer()


@app.command()
def adapt(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A run's or a model's folder.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A labelled table, log or folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the result.")],
    models_dir: ModelsDir = None,
) -> None:
    """Make a personal model from one's own labelled data."""
    from fedweave.prediction import load

    typer.echo(load(model, models_dir=models_dir).adapt(data, out))
    typer.echo(f"Written to {out}")
