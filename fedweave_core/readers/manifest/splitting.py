"""From a manifest's rows to the sides of its samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fedweave_core.errors import DataError
from fedweave_core.progress import log
from fedweave_core.protocol.split_choice import HELD_OUT, Instruction
from fedweave_core.readers.manifest.contents import Contents
from fedweave_core.readers.manifest.copies import Copies
from fedweave_core.readers.manifest.naming_text import naming_text
from fedweave_core.readers.manifest.number_columns import Numbers
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.readers.manifest.units import Unit, name_units
from fedweave_core.readers.manifest.windows import UNCUT, Span
from fedweave_core.readers.splits import version_1
from fedweave_core.readers.splits.facts import Facts
from fedweave_core.readers.splits.outcome import Outcome, split_samples
from fedweave_core.samples import Split
from fedweave_core.settings import Settings

_NAMED = 5


@dataclass(frozen=True)
class Splitter:
    """The columns are by row. Sample i was cut from `rows[i]`, at `spans[i]`."""

    sheet: Sheet
    numbers: Numbers | None  # of a wide table
    contents: Contents
    timed: list[str]  # modalities
    labels: list[str]
    given: list[Split]
    groups: list[str] | None
    devices: list[str] | None
    rows: list[int]
    spans: list[Span]
    settings: Settings

    @cached_property
    def is_cut(self) -> bool:
        return any(span != UNCUT for span in self.spans)

    @cached_property
    def units(self) -> list[Unit]:
        """Of each row."""
        if self.settings.split_version == 1:
            cut = self.timed if self.is_cut else []
            names = version_1.name_units(self.contents, cut, None)
            joined = self.groups and version_1.name_units(self.contents, cut, self.groups)
            return [Unit(n, joined[r] if joined else "", frozenset()) for r, n in enumerate(names)]
        text = naming_text(self.sheet, self.numbers)
        return name_units(text, self.contents.file_digest, self.devices, self.groups)

    @cached_property
    def recordings(self) -> list[str] | None:
        """Of each row, where recordings are cut. Two devices may call theirs the same."""
        if not self.is_cut:
            return None
        devices = self.devices if self.settings.split_version > 1 else None
        return [unit.name + (devices[r] if devices else "") for r, unit in enumerate(self.units)]

    @property
    def table_groups(self) -> list[str] | None:
        """Of each row: the user's group, or else the recording."""
        if not self.groups:
            return self.recordings
        if all(self.groups) or self.settings.split_version == 1:
            return self.groups
        others = self.recordings or [unit.name for unit in self.units]
        return [group or other for group, other in zip(self.groups, others, strict=True)]

    def split(self, instruction: Instruction | None) -> tuple[Outcome, int]:
        """The sides, and how many rows lose samples for being copies."""
        settings = self.settings
        if settings.split_version == 1:
            return Outcome(version_1.split_manifest(self._facts(self.units))), 0

        all_given = set(HELD_OUT) <= set(self.given) and not settings.folds
        units = [Unit("", "", frozenset())] * len(self.labels) if all_given else self.units
        devices = self.devices and [self.devices[row] for row in self.rows]
        outcome = split_samples(self._facts(units), devices, settings, instruction)
        if not self.contents.has_repeats:
            return outcome, 0
        copies, sides = Copies(self.contents, self.timed, self.rows, self.spans), [*outcome.sides]
        found = {}
        if not settings.folds and set(self.given) != {"train"}:
            found = copies.across_given([self.given[row] for row in self.rows])
            sides = [None if index in found else side for index, side in enumerate(sides)]
        if outcome.carved:
            found |= self._reunite(copies.across_carved(sides), sides)
        sides = [None if index in found else side for index, side in enumerate(sides)]
        emptied = set(outcome.sides) - set(sides) - outcome.carved
        return replace(outcome, sides=sides), self._report(found, emptied)

    def _reunite(self, found: dict[int, int], sides: list[Split | None]) -> dict[int, int]:
        """Let the copies that no name gave away train, unless that parts a group or a device.

        Returns the others.
        """
        training = {row for row, side in zip(self.rows, sides, strict=True) if side == "train"}
        others = {}
        for index, original in found.items():
            row = self.rows[index]
            together = not self.devices or self.devices[row] == self.devices[original]
            if together and original in training and not self.units[row].group:
                sides[index] = "train"
            else:
                others[index] = original
        return others

    def _facts(self, units: Sequence[Unit]) -> list[Facts]:
        cut = self.is_cut
        return [
            Facts(
                row,
                self.labels[row],
                self.given[row],
                *units[row],
                span if cut else None,
                self.sheet.of_logs,
            )
            for row, span in zip(self.rows, self.spans, strict=True)
        ]

    def _report(self, found: dict[int, int], emptied: set[Split | None]) -> int:
        originals = {self.rows[index]: found[index] for index in sorted(found)}
        if not originals:
            return 0
        place = self.sheet.place
        pairs = [f"{place(row)} repeats {place(of)}" for row, of in originals.items()]
        named = ", ".join(pairs[:_NAMED]) + ", and so on" * (len(pairs) > _NAMED)
        for side in (side for side in HELD_OUT if side in emptied):
            raise DataError(
                f"{self.sheet.name}: every {side} row repeats a row or a file of another split "
                f"({named}). Give {side} rows of its own, or delete them to have some held out."
            )
        log.warning(
            "%s: %d held-out rows repeat a row or a file of another split, and are left out: %s.",
            self.sheet.name,
            len(pairs),
            named,
        )
        return len(pairs)
