"""`fedweave pretrain`: make the frozen LSTM from unlabelled recordings."""

from pathlib import Path
from typing import Annotated

import typer

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.progress import log

app = typer.Typer()


@app.command()
def pretrain(
    recordings: Annotated[
        list[Path],
        typer.Argument(exists=True, help="CSV or .npy files of one sensor, or folders of them."),
    ],
    out: Annotated[Path, typer.Option(help="The .safetensors file to write.")],
    rate: Annotated[
        float | None, typer.Option(help="Steps a second. Default: what the time column says.")
    ] = None,
    channel: Annotated[
        list[str] | None, typer.Option(help="A column to use; repeat it. Default: all.")
    ] = None,
    width: Annotated[int, typer.Option(min=1, max=1024, help="Hidden units.")] = 64,
    steps: Annotated[int, typer.Option(min=1, help="Training steps.")] = 1000,
    seed: Annotated[
        int, typer.Option(min=0, max=2**63 - 1, help="Decides first weights and batches.")
    ] = 0,
) -> None:
    """Pretrain an LSTM extractor on unlabelled recordings."""
    if out.exists():
        raise SettingsError(f"{out} exists, and runs may depend on it. Choose another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)

    import numpy as np

    from fedweave_core.modality import Modality
    from fedweave_core.readers.signals.reader import SignalReader
    from fedweave_core.readers.signals.recording import Track
    from fedweave_core.samples import Unreadable
    from fedweave_core.unreadable import require_mostly_readable
    from models.extractors import forecaster

    modality = Modality.parse({"kind": "signal", "rate": rate, "channels": channel or None})
    files = [file for path in recordings for file in _files(path)]
    modality, cells = SignalReader(Path, str).read(modality, files, learn=True)
    tracks = [cell.steps for cell in cells if isinstance(cell, Track)]
    reasons = [cell.reason for cell in cells if isinstance(cell, Unreadable)]
    require_mostly_readable("recordings", cells, reasons)
    for reason in reasons:
        log.warning("Left out %s", reason)

    network, losses = forecaster.pretrain(tracks, width=width, steps=steps, seed=seed)
    forecaster.write_forecaster(network, modality, out)
    tenth = max(1, steps // 10)
    log.info("Forecast error: %.3f, from %.3f at the start.", np.mean(losses[-tenth:]), losses[0])
    print(f"Wrote {out}. Use it as {{kind: signal, extractor: lstm, model: {out}}}.")


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(f for f in path.rglob("[!.]*") if f.suffix.lower() in (".csv", ".tsv", ".npy"))
    if not found:
        raise DataError(f"{path} holds no .csv, .tsv or .npy files.")
    return found
