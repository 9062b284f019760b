"""`fedweave predict` and `fedweave export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import ModelsDir, RunDir

app = typer.Typer()


@app.command()
def predict(
    run_dir: RunDir,
    manifest: Annotated[Path, typer.Argument(metavar="MANIFEST.csv", help="Needs no label.")],
    models_dir: ModelsDir = None,
) -> None:
    """Print a CSV with a prediction and class probabilities for each row."""
    from fedweave.prediction import load
    from fedweave_core.spreadsheet import write_csv

    table = load(run_dir, models_dir=models_dir).predict(manifest)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    write_csv([list(table), *table.itertuples(index=False)], sys.stdout)


@app.command()
def export(
    run_dir: RunDir,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: RUN_DIR/model.onnx.")
    ] = None,
) -> None:
    """Write the model as ONNX, after checking it against torch."""
    from fedweave.exporting import export

    typer.echo(export(run_dir, out))
