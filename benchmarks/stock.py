"""Prepare and submit the stock Flower app that the `flower` and `deployment` benchmarks face."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from client_app.data.local_data import gather
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.settings import Settings

STOCK_APP = Path(__file__).with_name("stock_app")


def prepare_stock(folder: Path, settings: Settings, nodes: Sequence[NodeConfig]) -> int:
    """Write our own features, scaled and dealt out, for the stock app. Returns the devices."""
    holdings = [gather(settings, node) for node in nodes]
    spec = ModelSpec(
        classes=sorted(
            {name for held in holdings for name in held.splits["train"].labels.tolist()}
        ),
        sensors={m: s for held in holdings for m, s in held.declaration.sensors.items()},
        **settings.model_dump(include={"head", "width", "tokens", "masking"}),
    )
    folder.mkdir()
    (folder / "blueprint.json").write_text(spec.model_dump_json())

    parts = []
    for node, held in zip(nodes, holdings, strict=True):
        for split, samples in held.splits.items():
            features = np.full((len(samples.labels), spec.features), np.nan, np.float32)
            for name, columns in spec.columns.items():
                if name in held.declaration.sensors:
                    rows = samples.features.present[name]
                    features[rows, columns] = samples.features.values[name][rows]
            owners = [f"{split}-{node.name or owner}" for owner in samples.owners]
            parts.append((features, samples.labels, owners, [split] * len(owners)))
    features, labels, owners, splits = map(np.concatenate, zip(*parts, strict=True))

    training = features[splits == "train"]
    scaled = (features - np.nanmean(training, 0)) / (np.nanstd(training, 0) + 1e-6)
    arrays = {
        "features": np.nan_to_num(scaled),
        "present": ~np.isnan(features[:, [span.start for span in spec.columns.values()]]),
        "labels": np.searchsorted(spec.classes, labels),
    }
    for column in (owners, splits):
        for name in set(column):
            np.savez(folder / name, **{key: array[column == name] for key, array in arrays.items()})
    return len(set(owners[splits == "train"]))


def run_stock(
    folder: Path,
    settings: Settings,
    environment: Mapping[str, str],
    options: Sequence[str] = (),
    **config: Any,
) -> dict[str, Any]:
    """Run the stock app on prepared features, and return what its server recorded."""
    shared = ("rounds", "validate-every", "learning-rate", "batch-size")
    config |= {"folder": str(folder)} | {key: settings.plain()[key] for key in shared}
    flwr_run(STOCK_APP, config, folder / "result.json", environment, options)
    return json.loads((folder / "result.json").read_bytes())


def flwr_run(
    app: Path,
    config: Mapping[str, Any],
    result: Path,
    environment: Mapping[str, str],
    options: Sequence[str] = (),
) -> None:
    """Plain `flwr run APP --stream` on the default connection. The run must write `result`."""
    file = Path(environment["FLWR_HOME"], "run.toml")
    entries = (f"{key.replace('_', '-')} = {json.dumps(value)}" for key, value in config.items())
    file.write_text("\n".join(entries))
    command = ["flwr", "run", str(app), "--stream", "-c", str(file), *options]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if not result.exists():
        raise RuntimeError(f"The run failed:\n{done.stdout[-4000:]}\n{done.stderr}")
