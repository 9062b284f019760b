"""`fedweave extract --out`: features for other programs."""

import io
from pathlib import Path

import numpy as np

from fedweave_core.features import Features
from fedweave_core.paths import write_atomically
from fedweave_core.samples import SampleTable


def write_features(path: Path, table: SampleTable, features: Features) -> None:
    """Under the names of an exported model's inputs. As private as the cache that they are from."""
    names = [name for name, present in features.present.items() if present.any()]
    arrays = {f"features_{name}": features.values[name] for name in names} | {
        "present": np.column_stack([features.present[name] for name in names]),
        "label": np.array(table.labels),
        "split": np.array(table.splits),
        "row": np.array(table.source_rows or range(len(table))),
    }
    np.savez(content := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue(), mode=0o600)
