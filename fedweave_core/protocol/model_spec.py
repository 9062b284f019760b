"""What a node declares on joining, and what the fleet then agrees on."""

from pydantic import BaseModel, ConfigDict, Field

from fedweave_core.modality import Modality

MAX_CLASSES = 2000
MAX_FEATURES = 65_536
MAX_SAMPLES = 100_000_000


class Record(BaseModel):
    """A value that travels as JSON, and is checked when it arrives."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Sensor(Record):
    """A modality, with the features that its extractor gives."""

    modality: Modality
    features: int = Field(gt=0, le=MAX_FEATURES)
    fingerprint: str


class Device(Record):
    """One device of the fleet."""

    name: str = Field(max_length=200)
    modalities: list[str] = Field(min_length=1)
    samples: int = Field(gt=0, le=MAX_SAMPLES)
    class_counts: dict[str, int] | None = None  # only simulated devices tell


class Declaration(Record):
    """A node's answer to the server's greeting."""

    name: str = Field(max_length=200)
    shares: int | None  # how many nodes the simulation is spread over; None on a real device
    revision: str = ""  # changes with the data; empty until all features are extracted
    classes: list[str] = Field(max_length=MAX_CLASSES)
    sensors: dict[str, Sensor]
    order: list[str]  # every modality that the settings name, owned or not
    magnitude: float = 0.0  # of all its features, to notice changed data; simulations only
    devices: list[Device] = []
    holdings: dict[str, list[str]] = {}  # the classes that it holds with each modality set


class ModelSpec(Record):
    """All that is needed, besides the weights, to build the model and feed it."""

    classes: list[str]
    sensors: dict[str, Sensor]
    head: str
    width: int
    tokens: int
    masking: bool

    @property
    def modalities(self) -> list[str]:
        return list(self.sensors)

    @property
    def columns(self) -> dict[str, slice]:
        """Where each modality lies when all features stand side by side."""
        columns, offset = {}, 0
        for name, sensor in self.sensors.items():
            columns[name] = slice(offset, offset + sensor.features)
            offset += sensor.features
        return columns

    @property
    def features(self) -> int:
        return sum(sensor.features for sensor in self.sensors.values())
