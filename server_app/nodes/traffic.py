"""Each device's round trips and bytes: measured on real nodes, and worked out in a simulation."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fedweave_core.protocol.record import Record
from fedweave_core.protocol.secure_sum.ring import Slot
from fedweave_core.protocol.start import Start
from server_app.nodes.roster import Roster


class Traffic:
    """A simulated device is charged the arrays that it would send and get as a real one."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.by_device: dict[str, tuple[int, int, int]] = {}

    def add(self, devices: Iterable[str], trips: int = 1, up: int = 0, down: int = 0) -> None:
        for name in devices:
            before = self.by_device.get(name, (0, 0, 0))
            self.by_device[name] = (before[0] + trips, before[1] + up, before[2] + down)

    def restore(self, stored: Mapping[str, tuple[int, int, int]]) -> None:
        for name, counts in stored.items():
            self.add([name], *counts)

    def measure(self, name: str, up: int, down: int) -> None:
        if self._roster.hosting.device_per_node:
            self.add([name], 1, up, down)

    def imagine(self, devices: Iterable[str], trips: int = 1, up: int = 0, down: int = 0) -> None:
        if not self._roster.hosting.device_per_node:
            self.add(devices, trips, up, down)

    def imagine_sums(
        self, request: Record, uploads: Sequence[tuple[Slot, Collection[str]]], *, masked: bool
    ) -> None:
        by_devices: Counter[frozenset[str]] = Counter()
        for slot, devices in uploads:
            by_devices[frozenset(devices)] += slot.nbytes
        for devices, size in by_devices.items():
            self.imagine(devices, 0, up=size)
        self.imagine(frozenset().union(*by_devices), 1 + masked, down=array_bytes(request))

    def busiest(self) -> dict[str, int]:
        most = np.max([(0, 0, 0), *self.by_device.values()], axis=0).tolist()
        return dict(zip(("round_trips", "bytes_up", "bytes_down"), most, strict=True))


def array_bytes(value: Any) -> int:
    """Without a start or an earlier round's model, which a device has kept."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, Record) and not isinstance(value, Start):
        value = [field for name, field in value if name not in ("best", "spec", "terms", "teams")]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(map(array_bytes, items))
