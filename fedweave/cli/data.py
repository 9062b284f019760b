"""Commands that look at the data before a run."""

from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import Assignments, Experiment, ModelsDir
from fedweave_core.errors import SettingsError

app = typer.Typer()


@app.command()
def inspect(
    experiment: Experiment = None,
    assignments: Assignments = None,
    models_dir: ModelsDir = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Check that media files exist, without decoding them.")
    ] = False,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Draw a few samples of each class.")
    ] = None,
) -> None:
    """Show what is in the data, how it was read and what is unreadable."""
    if picture and picture.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"The picture is a web page. Name it {picture.stem or 'samples'}.html.")

    from fedweave.inspection import inspect_data
    from fedweave_core.experiment import load_settings, parse_assignments

    settings = load_settings(experiment, parse_assignments(assignments or []))
    inspect_data(
        settings, decode=not quick, models_dir=models_dir, picture=picture and picture.expanduser()
    )


@app.command()
def extract(
    experiment: Experiment = None,
    assignments: Assignments = None,
    models_dir: ModelsDir = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Also write the features here.")
    ] = None,
) -> None:
    """Fill the feature cache ahead of time."""
    from client_app.data.extraction import extract_features
    from fedweave_core.experiment import load_settings, parse_assignments
    from fedweave_core.paths import cache_dir
    from fedweave_core.readers import read_samples

    table = read_samples(load_settings(experiment, parse_assignments(assignments or [])))
    features = extract_features(table, models_dir=models_dir)
    for name, values in features.values.items():
        present, unreadable = features.present[name].sum(), len(features.unreadable.get(name, ()))
        typer.echo(
            f"{name}: {values.shape[1]} features for {present} of {len(table)} samples, "
            f"{unreadable} unreadable"
        )
    typer.echo(f"Extracted {features.extracted} new cells. The cache is in {cache_dir()}.")
    if out:
        from fedweave.feature_file import write_features

        write_features(out.expanduser(), table, features)
        typer.echo(f"Wrote {out}.")
