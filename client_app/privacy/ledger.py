"""What a real device has spent, over all runs. Nothing that the server sends sets its limit."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock
from pydantic import Field, TypeAdapter

from client_app.state.folder import state_folder
from fedweave_core.errors import SettingsError
from fedweave_core.node_config import NodeConfig
from fedweave_core.paths import write_atomically
from fedweave_core.protocol.messages.noisy import NOISY, NoisySum
from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.privacy.spending import Spending, epsilon_of
from fedweave_core.protocol.record import Record
from fedweave_core.settings import PrivacyUnit
from fedweave_core.stored.model_file import DamagedFileError, encode_stored, read_stored

LEDGER = "privacy-ledger.safetensors"
_ROUNDING = 1e-9  # so that a run may spend exactly the limit


class LedgerError(SettingsError):
    """The device may not take part. The message quotes no data, so the server gets it."""


class _Entry(Record):
    attempt: str
    unit: PrivacyUnit
    rho: float = Field(gt=0)
    masked: bool


_ENTRIES = TypeAdapter(list[_Entry])


def charge(config: NodeConfig, unit: PrivacyUnit, request: NoisySum) -> None:
    """Write a sum's cost to disk, before anything is added to it. Raises LedgerError, OSError."""
    (path := state_folder(config) / LEDGER).parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        entries = [e for e in _read(path) if not (e.masked and e.attempt in request.abandoned)]
        spent, delta = _totals(entries)[unit], config.privacy_delta
        wanted = epsilon_of(spent + request.remaining, delta)
        if config.privacy_limit is not None and wanted > config.privacy_limit + _ROUNDING:
            raise LedgerError(
                f"It has spent epsilon {epsilon_of(spent, delta):.3g}, and this run would make "
                f"that {wanted:.3g}, past the `privacy-limit` of {config.privacy_limit:g} in its "
                "node.toml. Lower `privacy-epsilon`, or have its owner raise the limit."
            )
        masked = request.terms.circles[NOISY].masked
        entries.append(
            _Entry(attempt=request.attempt, unit=unit, rho=request.noise.rho, masked=masked)
        )
        content = encode_stored(Packet({"entries": _ENTRIES.dump_python(entries)}))
        write_atomically(path, content, mode=0o600)
        _sync(path.parent)


def spending(config: NodeConfig) -> Spending | None:
    """None for a device with no limit that has spent nothing. Raises LedgerError."""
    totals = _totals(_read(state_folder(config) / LEDGER))
    if not totals and config.privacy_limit is None:
        return None
    return Spending(
        spent={unit: epsilon_of(rho, config.privacy_delta) for unit, rho in totals.items()},
        delta=config.privacy_delta,
        limit=config.privacy_limit,
        unit=config.privacy_unit,
    )


def _totals(entries: Iterable[_Entry]) -> dict[PrivacyUnit, float]:
    totals: dict[PrivacyUnit, float] = defaultdict(float)
    for entry in entries:
        totals[entry.unit] += entry.rho
    return totals


def _read(path: Path) -> list[_Entry]:
    try:
        return (
            _ENTRIES.validate_python(read_stored(path).header["entries"]) if path.exists() else []
        )
    except (DamagedFileError, OSError, KeyError, ValueError):
        raise LedgerError(
            f"{LEDGER} in its state folder is damaged, so it joins no private run. Restore the "
            "file. Deleting it forgets what the device has spent."
        ) from None


def _sync(folder: Path) -> None:
    """Or a power cut could bring the old file back."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
