"""What a device remembers of each supervised run. None of it leaves."""

import hashlib
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from client_app.data.local_data import LocalData
from client_app.state.folder import state_folder
from fedweave_core.node_config import NodeConfig
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log
from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.record import NdArray, Record
from fedweave_core.readers.names import name_key
from fedweave_core.stored.model_file import DamagedFileError, encode_stored, read_stored


class RunNotes(Record):
    """Samples are known by 64-bit digests of their content."""

    secret: NdArray  # bytes, for the weights of its rows
    contents: NdArray  # of all samples, when the device entered the run
    labelled: NdArray  # of the same samples with their labels
    learned: NdArray  # of those that trained or validated at any time, in the model's sensors


def content_digests(cells: Mapping[str, np.ndarray], names: Iterable[str]) -> np.ndarray:
    """Of each sample's cells in these modalities. 0 if it has none of them."""
    nothing = np.zeros_like(next(iter(cells.values())))
    return sum((cells.get(name, nothing) for name in names), start=nothing)


def labelled_digests(contents: np.ndarray, labels: Sequence[str] | np.ndarray) -> np.ndarray:
    names, places = np.unique(labels, return_inverse=True)
    digests = b"".join(hashlib.sha256(name_key(n).encode()).digest()[:8] for n in names.tolist())
    return contents + np.frombuffer(digests, np.uint64)[places]


def read_notes(config: NodeConfig, run: str) -> RunNotes | None:
    """None if the device was not in that run."""
    if not (path := _path(config, run)).exists():
        return None
    try:
        return RunNotes.model_validate(read_stored(path).arrays)
    except DamagedFileError as error:
        log.warning("%s. This device now counts as new to that run.", error)
        return None


def note_run(config: NodeConfig, run: str, data: LocalData, sensors: Collection[str]) -> RunNotes:
    """Before any of `data` goes into the run."""
    cells = {split: own.features.digests for split, own in data.splits.items()}
    learned = np.concatenate([content_digests(cells[side], sensors) for side in ("train", "val")])
    learned = np.unique(learned[learned > 0])
    if notes := read_notes(config, run):
        if np.isin(learned, notes.learned).all():
            return notes
        notes = notes.model_copy(update={"learned": np.union1d(notes.learned, learned)})
    else:
        contents = np.concatenate([content_digests(own, own) for own in cells.values()])
        labels = np.concatenate([own.labels for own in data.splits.values()])
        notes = RunNotes(
            secret=np.frombuffer(secrets.token_bytes(32), np.uint8),
            contents=contents,
            labelled=labelled_digests(contents, labels),
            learned=learned,
        )
    (path := _path(config, run)).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, encode_stored(Packet({}, dict(notes))), mode=0o600)
    return notes


def keep_notes_of(config: NodeConfig, runs: Iterable[str]) -> None:
    for path in set(_folder(config).glob("*")) - {_path(config, run) for run in runs}:
        path.unlink()


def _folder(config: NodeConfig) -> Path:
    return state_folder(config) / "runs"


def _path(config: NodeConfig, run: str) -> Path:
    return _folder(config) / f"{hashlib.sha256(run.encode()).hexdigest()[:16]}.safetensors"
