"""`fedweave predict`, `fedweave evaluate` and `fedweave export`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import AlwaysAnswer, ModelsDir, RunDir, Stride, Window
from fedweave_core.errors import SettingsError

app = typer.Typer()


@app.command()
def predict(
    run_dir: RunDir,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A manifest, one file, or a folder of files.")
    ],
    timeline: Annotated[
        bool, typer.Option("--timeline", help="Print each stretch of one class, with its times.")
    ] = False,
    windows: Annotated[
        bool, typer.Option("--windows", help="A timeline of single windows, without smoothing.")
    ] = False,
    window: Window = None,
    stride: Stride = None,
    sensor: Annotated[
        str | None, typer.Option(metavar="NAME", help="The modality that the files are from.")
    ] = None,
    always_answer: AlwaysAnswer = False,
    models_dir: ModelsDir = None,
) -> None:
    """Print a CSV with a prediction and class probabilities for each row or file."""
    from fedweave.prediction import load
    from fedweave_core.spreadsheet import write_csv

    if (window or stride) and not (timeline or windows):
        raise SettingsError("`--window` and `--stride` need `--timeline` or `--windows`.")
    model = load(run_dir, models_dir=models_dir, declines=not always_answer)
    if timeline or windows:
        table = model.timeline(
            source, smooth=not windows, window=window, stride=stride, sensor=sensor
        )
        # Six digits would round the times of a long recording.
        table[["start", "end"]] = table[["start", "end"]].map("{:.12g}".format)
    else:
        table = model.predict(source, sensor=sensor)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    write_csv([list(table), *table.itertuples(index=False)], sys.stdout)


@app.command()
def evaluate(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="The folder of a run, or of a personal model.")
    ],
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA", help="A labelled table, log or folder, or an experiment file."
        ),
    ],
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Also score each value of this column.")
    ] = None,
    split: Annotated[
        str,
        typer.Option(metavar="NAME", help="If the data is split: test, val, train or all."),
    ] = "test",
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
    models_dir: ModelsDir = None,
) -> None:
    """Score a model on labelled data."""
    from fedweave.evaluation import describe
    from fedweave.prediction import load

    result = load(model, models_dir=models_dir).evaluate(data, by=by, split=split)
    typer.echo(json.dumps(result) if as_json else describe(result, by))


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
