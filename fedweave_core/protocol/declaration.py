"""What a node says of itself on joining. On a real device, none of it depends on its labels."""

from typing import Annotated

from pydantic import Field

from fedweave_core.protocol.model_spec import Sensor
from fedweave_core.protocol.record import Record
from fedweave_core.protocol.split_choice import Offer
from fedweave_core.samples import Grouping, HeldOut, Split

MAX_SAMPLES = 100_000_000

Count = Annotated[int, Field(ge=0, le=MAX_SAMPLES)]


class Device(Record):
    """One device of the fleet."""

    name: str = Field(max_length=200)
    modalities: list[str] = Field(min_length=1)
    samples: Count  # for training; none if the whole device is held out
    class_counts: dict[str, int] | None = None  # for a simulation's report, and nothing else
    # Samples by split and by the set of modalities that they really have.
    rows: dict[Split, dict[str, Count]] = Field(default_factory=dict)
    completed: dict[str, Count] = Field(default_factory=dict)  # by the modality that was filled in
    spares_validation: bool = False  # fedweave carved its validation samples out of training
    light: bool = False  # it is in every sum but those of the rounds' updates

    def described(self) -> dict[str, object]:
        """What a summary lists."""
        return self.model_dump(exclude={"rows", "completed", "spares_validation", "light"})


class CompletionOutcome(Record):
    """How many missing images a node had, how many it got, and why not the rest."""

    missing: Count
    completed: Count
    failure: str = Field("", max_length=1000)


class Declaration(Record):
    """A node's sensors and the devices that it hosts."""

    name: str = Field(max_length=200)
    shares: int | None  # how many nodes the simulation is spread over; None on a real device
    revision: str  # changes with the data
    public_key: str = ""  # for the secure sum; changes when the node's worker restarts
    sensors: dict[str, Sensor]
    order: list[str]  # every modality that the settings name, owned or not
    magnitude: float = 0.0  # of all its features, to notice changed data; simulations only
    devices: list[Device]
    common_test: bool = False  # whether it holds test samples that belong to no device
    dealt: bool = False  # whether a simulation made its devices up
    test_groups: Count | None = None  # in the whole fleet, which only a simulation can count
    offer: Offer | None = None  # None where the node sees all devices, and chooses for itself
    grouping: Grouping = "rows"  # what its samples' group numbers stand for
    held_out: dict[Split, HeldOut] = Field(default_factory=dict)  # for the sides that it has
    dropped_copies: Count = 0  # held-out rows that repeated those of another side
    completion: CompletionOutcome | None = None
