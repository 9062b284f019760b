"""Multimodal federated learning for edge devices, on Flower."""

import pkgutil
from typing import TYPE_CHECKING, Any

from fedweave.shadowing import refuse_shadowing
from fedweave_core.errors import FedweaveError
from fedweave_core.quiet import silence_flower

if TYPE_CHECKING:
    from fedweave.adaptation import Adaptation, adapt
    from fedweave.exporting import export
    from fedweave.prediction import Model, load
    from fedweave.running import RunResult, run
    from fedweave.sweeps import SweepResult, sweep

__all__ = [
    "Adaptation",
    "FedweaveError",
    "Model",
    "RunResult",
    "SweepResult",
    "adapt",
    "export",
    "load",
    "run",
    "sweep",
]

# Imported on first use, which keeps `fedweave --help` instant.
_HOMES = {
    "Adaptation": "fedweave.adaptation",
    "adapt": "fedweave.adaptation",
    "export": "fedweave.exporting",
    "Model": "fedweave.prediction",
    "load": "fedweave.prediction",
    "RunResult": "fedweave.running",
    "run": "fedweave.running",
    "SweepResult": "fedweave.sweeps",
    "sweep": "fedweave.sweeps",
}

silence_flower()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedweave' has no attribute '{name}'")
    refuse_shadowing()
    return pkgutil.resolve_name(f"{_HOMES[name]}:{name}")
