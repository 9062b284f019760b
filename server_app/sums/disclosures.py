"""Which devices each repeatable total has been taken over, so that no two can be subtracted."""

import json
from collections.abc import Iterable
from pathlib import Path

from fedweave_core.errors import RunError
from fedweave_core.paths import write_atomically

Devices = frozenset[str]

ROUND_TOPIC = "round "  # the prefix of topics that matter only while their round may be repeated
_REMEMBERED_ROUND_TOPICS = 128


class Disclosures:
    """For each topic, groups of two or more devices that every total so far has kept together.

    Any mix of those totals is then a mix of whole groups. With a `path`, this outlasts a crash.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.devices: set[str] = set()  # all that the run has seen
        self._groups: dict[str, list[Devices]] = {}
        self._unsaved = False
        if path and path.exists():
            try:
                stored = json.loads(path.read_bytes())
                self.devices = set(stored["devices"])
                self._groups = {t: list(map(frozenset, g)) for t, g in stored["groups"].items()}
            except (ValueError, LookupError, TypeError) as error:
                raise RunError(
                    f"{path} is damaged ({error}). Restore it from a backup, or start a new run."
                ) from error

    def note_devices(self, names: Iterable[str]) -> None:
        known = len(self.devices)
        self.devices.update(names)
        self._unsaved |= len(self.devices) > known

    def has(self, topic: str) -> bool:
        """Whether the unmasking of such a total has ever begun."""
        return topic in self._groups

    def allowed(self, topic: str, devices: Devices) -> Devices:
        """As many of `devices` as a further total may cover."""
        groups, kept = self._groups.get(topic, []), set(devices)
        for group in groups:
            if len(group - devices) == 1 < len(group):  # the absent one needs company
                kept.remove(max(group & devices))
            if len(present := group & kept) == 1:
                kept -= present
        if len(newcomers := devices.difference(*groups)) == 1:
            kept -= newcomers
        return frozenset(kept)

    def record(self, topic: str, devices: Devices) -> None:
        """Note a total that is about to be unmasked. Whether that then succeeds does not matter."""
        groups = self._groups.get(topic, [])
        parts = [part for group in groups for part in (group & devices, group - devices)]
        refined = [group for group in [*parts, devices.difference(*groups)] if group]
        self._unsaved |= len(refined) > len(groups)
        self._groups[topic] = refined
        rounds = [name for name in self._groups if name.startswith(ROUND_TOPIC)]
        for name in rounds[:-_REMEMBERED_ROUND_TOPICS]:
            del self._groups[name]

    def save(self) -> None:
        """Raises OSError."""
        if self.path and self._unsaved:
            groups = {topic: list(map(sorted, groups)) for topic, groups in self._groups.items()}
            content = json.dumps({"devices": sorted(self.devices), "groups": groups})
            self.path.parent.mkdir(exist_ok=True)
            write_atomically(self.path, content.encode())
        self._unsaved = False
