"""`fedweave listen`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import AlwaysAnswer, ModelsDir, Stride, Window
from fedweave_core.errors import SettingsError

app = typer.Typer()


@app.command()
def listen(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="The folder of a run, or a device's model.")
    ],
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="A pipe, serial port, growing file, URL or FORMAT:DEVICE, each with SENSOR= "
            "before it if that is not plain. Default: stdin.",
        ),
    ] = None,
    window: Window = None,
    stride: Stride = None,
    header: Annotated[
        str | None, typer.Option(metavar="NAMES", help="For rows without one, as in time,x,y,z.")
    ] = None,
    baud: Annotated[
        int | None, typer.Option(metavar="RATE", help="Of serial ports. Default: as they are set.")
    ] = None,
    from_end: Annotated[
        bool, typer.Option("--from-end", help="Pass over the rows that a file has already.")
    ] = False,
    option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="For FFmpeg, as in framerate=15.")
    ] = None,
    patience: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="After which a sensor counts as silent.")
    ] = 3.0,
    max_lag: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="After which windows are skipped.")
    ] = 3.0,
    always_answer: AlwaysAnswer = False,
    models_dir: ModelsDir = None,
) -> None:
    """Print a line of JSON for each window, as the data arrives."""
    from fedweave.prediction import load

    if bare := [typed for typed in option or () if "=" not in typed]:
        raise SettingsError(f"Write `--option {bare[0]}` as KEY=VALUE.")
    answers = load(model, models_dir=models_dir, declines=not always_answer).listen(
        *(sources or ()),
        window=window,
        stride=stride,
        patience=patience,
        max_lag=max_lag,
        from_end=from_end,
        baud=baud,
        header=[name.strip() for name in header.split(",")] if header else None,
        options=dict(typed.split("=", 1) for typed in option or ()),
    )
    with suppress(KeyboardInterrupt):
        for answer in answers:
            print(json.dumps(answer._asdict()), flush=True)
