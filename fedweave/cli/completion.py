"""`fedweave completion`: run the diffusion service, and prepare what it needs."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedweave.cli.options import Assignments
from fedweave_core.errors import SettingsError, needs_extra
from fedweave_core.progress import log

commands = typer.Typer(help="Complete missing images from text.", no_args_is_help=True)
app = typer.Typer()
app.add_typer(commands, name="completion")

ExperimentFile = Annotated[
    Path, typer.Argument(metavar="EXPERIMENT.yaml", help="Names the data and its modalities.")
]
Model = Annotated[str | None, typer.Option(metavar="NAME_OR_FOLDER", help="The model to load.")]
Steps = Annotated[int | None, typer.Option(min=1, max=500, help="Denoising steps. Default: 20.")]
Copies = Annotated[int, typer.Option(min=1, max=10_000, help="Pictures per prompt.")]


@commands.command()
def serve(
    backend: Annotated[
        str | None,
        typer.Option(help="feature-diffusion or stable-diffusion. Default: what --model holds."),
    ] = None,
    model: Model = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The address to serve on.")
    ] = "127.0.0.1:50061",
    cert: Annotated[Path | None, typer.Option(help="TLS certificate, as PEM.")] = None,
    key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    tokens: Annotated[
        Path | None, typer.Option(help="JSON of each device's name and its token's SHA-256.")
    ] = None,
    experiment: Annotated[
        Path | None, typer.Option(help="Pass Stable Diffusion's pictures through its extractor.")
    ] = None,
    steps: Steps = None,
) -> None:
    """Serve completions over gRPC. Off loopback, TLS and tokens are required."""
    from completion_service.loading import load_backend
    from completion_service.server import Endpoint, serving

    endpoint = Endpoint(listen, cert=cert, key=key, tokens=tokens)
    image = None
    if experiment:
        from fedweave_core.experiment import load_settings

        settings = load_settings(experiment)
        if modalities := settings.modalities:  # otherwise the default; a server holds no data
            image = modalities[settings.completion.modality("image", modalities)]
    loaded = load_backend(backend, model, image, steps=steps)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with serving(loaded, endpoint) as address:
        log.info("Serving %s on %s", loaded.description.model_id, address)
        while True:
            signal.pause()


@commands.command()
def fit(
    experiment: ExperimentFile,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the model goes.")],
    pairs: Annotated[
        Path | None, typer.Option(help="A CSV with the experiment's text and image columns.")
    ] = None,
    prompts: Annotated[
        Path | None, typer.Option(help="Or a prompt a line, for Stable Diffusion to draw.")
    ] = None,
    pipeline: Annotated[
        str | None, typer.Option(metavar="NAME_OR_FOLDER", help="Draws the prompts.")
    ] = None,
    copies: Copies = 4,
    assignments: Assignments = None,
) -> None:
    """Fit a feature-diffusion model for the experiment's extractors."""
    from fedweave.completion import pairs as completion_pairs
    from fedweave_core.experiment import load_settings, parse_assignments

    if pairs and prompts:
        raise SettingsError("Give --pairs or --prompts, not both.")
    overrides = parse_assignments(assignments or [])
    if pairs:
        overrides |= {"completion.pairs": pairs, "completion.model": None}
    settings = load_settings(experiment, overrides)
    if prompts:
        table = completion_pairs.draw_pairs(settings, prompts, pipeline, copies)
    else:
        table = completion_pairs.read_pairs(settings)
    print(completion_pairs.fit(table, out))


@commands.command()
def preview(
    prompts: Annotated[list[str], typer.Argument(metavar="PROMPT...", help="What to draw.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the pictures go.")] = Path(
        "previews"
    ),
    model: Model = None,
    copies: Copies = 1,
    steps: Steps = None,
) -> None:
    """Draw prompts of your own, as the stable-diffusion backend would."""
    with needs_extra("completion"):
        from completion_service.stable_diffusion import Painter

    for prompt, path in Painter.load(model, steps=steps).draw_files(prompts, copies, out):
        print(f"{path}\t{prompt}")


@commands.command()
def caption(
    experiment: ExperimentFile,
    out: Annotated[Path, typer.Option(metavar="CAPTIONS.csv", help="The CSV to write.")],
    model: Annotated[
        str, typer.Option(metavar="NAME_OR_FOLDER", help="The captioning model.")
    ] = "microsoft/git-base",
    template: Annotated[
        str | None,
        typer.Option(help="Use no model, but a text such as 'a photo of a {label}'."),
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Caption the experiment's images with a GIT model."""
    from fedweave.completion.captions import write_captions
    from fedweave_core.experiment import load_settings, parse_assignments

    settings = load_settings(experiment, parse_assignments(assignments or []))
    write_captions(settings, out, model=model, template=template)
    print(out)
