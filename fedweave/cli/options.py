"""Arguments that several commands share."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedweave_core.errors import FedweaveError

Experiment = Annotated[
    Path | None, typer.Argument(metavar="[EXPERIMENT.yaml]", help="Leave out for the demo.")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")
]
RunDir = Annotated[Path, typer.Argument(metavar="RUN_DIR", help="The folder of a finished run.")]
ModelsDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Load pretrained models from this folder.")
]
FLEET = Path("fleet")


def _not_as_root(folder: Path) -> Path:
    """Root would leave files there that the services cannot read, and run what they can write."""
    record = folder / "fleet.json"
    if os.geteuid() == 0 and record.exists() and record.stat().st_uid != 0:
        raise FedweaveError(
            f"{folder} belongs to {record.owner()}, who runs its services. "
            "Run this command as that user, not as root."
        )
    return folder


FleetDir = Annotated[
    Path,
    typer.Option("--fleet", metavar="DIR", help="The server's folder.", callback=_not_as_root),
]


def installer(folder: Path) -> str:
    return f"sudo {shlex.quote(str(folder.resolve() / 'install.sh'))}"


Window = Annotated[
    str | None,
    typer.Option(metavar="LENGTH", help="Of each window, as in 2.5s. Default: as trained."),
]
Stride = Annotated[str | None, typer.Option(metavar="LENGTH", help="From one window to the next.")]
AlwaysAnswer = Annotated[
    bool, typer.Option("--always-answer", help="Give a class even to input unlike any in training.")
]
