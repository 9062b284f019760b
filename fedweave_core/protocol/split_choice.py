"""What a device could hold out, and what the fleet has it hold out. Neither names a class."""

from typing import Annotated

from pydantic import Field

from fedweave_core.protocol.record import Record
from fedweave_core.samples import Split

HELD_OUT: tuple[Split, ...] = ("test", "val")  # in the order in which they are carved
MANY_GROUPS = 10  # a device with so many holds out its own share

# The first digits of a hash of a group's name: as few as tell it from the device's other groups.
# So it is "" for a device's only group.
GroupId = Annotated[str, Field(max_length=32)]
# Hashes of the headings under which there is something. The chosen modalities play no part.
Columns = Annotated[list[int], Field(max_length=16_384)]


class OfferedGroup(Record):
    """A group of a device's training rows."""

    rows: int = Field(gt=0)  # of the manifest, so that a growing recording changes nothing
    columns: Columns
    spare: bool  # its device trains on all its classes and columns without any spare group


class Offer(Record):
    """What the fleet needs to know of one device to hold out a fair share of the whole."""

    given: list[Split] = Field(max_length=2)  # the held-out sides that its user has named
    columns: Columns = Field(default_factory=list)
    many_groups: bool = False
    groups: dict[GroupId, OfferedGroup] = Field(default_factory=dict, max_length=MANY_GROUPS)


class Instruction(Record):
    """How one device splits its rows. The default holds until the fleet has chosen."""

    carves: list[Split] = Field(default_factory=lambda: list(HELD_OUT))
    alone: bool = False  # no other device makes up for a class that it does not hold out
    groups: dict[GroupId, Split] | None = None  # None if it offered none
    validates_within: bool = True  # its few groups, as the fleet could spare too few whole ones

    def effective(self, offer: Offer) -> "Instruction":
        """This, without what makes no difference to the device that made `offer`."""
        carves = [side for side in self.carves if side not in offer.given]
        if not carves:
            return Instruction(carves=[])
        groups = (self.groups or {}) if offer.groups else self.groups
        within = self.validates_within or groups is None or "val" not in carves
        return Instruction(carves=carves, alone=self.alone, groups=groups, validates_within=within)


class SplitChoice(Record):
    """A run's instructions. They are made once, so a device that joins later moves no row."""

    to_all: Instruction = Field(default_factory=Instruction)
    groups: dict[str, dict[GroupId, Split]] = Field(default_factory=dict)  # by device

    def for_device(self, name: str) -> Instruction:
        return self.to_all.model_copy(update={"groups": self.groups.get(name)})
