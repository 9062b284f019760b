"""What a node says of itself on joining."""

from pydantic import Field

from fedweave_core.protocol.model_spec import MAX_CLASSES, Sensor
from fedweave_core.protocol.record import Record

MAX_SAMPLES = 100_000_000


class Device(Record):
    """One device of the fleet."""

    name: str = Field(max_length=200)
    modalities: list[str] = Field(min_length=1)
    samples: int = Field(gt=0, le=MAX_SAMPLES)
    class_counts: dict[str, int] | None = None  # only simulated devices tell


class Declaration(Record):
    """A node's sensors and the devices that it hosts."""

    name: str = Field(max_length=200)
    shares: int | None  # how many nodes the simulation is spread over; None on a real device
    revision: str = ""  # changes with the data; empty until all features are extracted
    classes: list[str] = Field(max_length=MAX_CLASSES)
    sensors: dict[str, Sensor]
    order: list[str]  # every modality that the settings name, owned or not
    magnitude: float = 0.0  # of all its features, to notice changed data; simulations only
    devices: list[Device] = Field(default_factory=list)
    holdings: dict[str, list[str]] = Field(default_factory=dict)  # classes by modality set
