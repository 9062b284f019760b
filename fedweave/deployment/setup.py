"""How a device is set up: the options of `fedweave deploy add-node`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from packaging.requirements import Requirement
from pydantic import AfterValidator, Field, model_validator

from fedweave.deployment.record import Name, Port
from fedweave_core.schema import Schema


def _python(text: str) -> str:
    major, _, minor = text.partition(".")
    if major != "3" or not (minor.isascii() and minor.isdigit() and int(minor) >= 11):
        raise ValueError(f"expected the device's Python as in 3.11, or newer, not {text!r}.")
    return text


def _package(text: str) -> str:
    try:
        requirement = Requirement(text)
    except ValueError:
        requirement = None
    if not requirement or requirement.url:
        raise ValueError(f"expected a package as in librosa or 'librosa>=0.11', not {text!r}.")
    return str(requirement)


class DeviceSetup(Schema):
    """The paths are the device's own."""

    name: Name
    data: Path
    modalities: list[str] = Field(default_factory=list)
    packages: list[Annotated[str, AfterValidator(_package)]] = Field(default_factory=list)
    weights: bool = False
    light: bool = False
    wheels: bool = False
    platform: Literal["aarch64", "x86_64"] = "aarch64"
    python: Annotated[str, AfterValidator(_python)] = "3.11"
    home: Path = Path("/opt/fedweave")
    venv: Path | None = None
    user: Name = "fedweave"
    port: Port = 9094

    @model_validator(mode="after")
    def _paths_are_plain(self) -> Self:
        for path in (self.home, self.venv):
            if path and not path.is_absolute():
                raise ValueError(f"'{path}' is a folder on the device, so give its absolute path.")
        if self.venv and self.home.is_relative_to(self.venv):
            raise ValueError(f"An upgrade replaces --venv, so it cannot hold --home {self.home}.")
        if str(self.data).startswith("~") or not str(self.data).isprintable():
            raise ValueError(
                f"Write --data {str(self.data)!r} as a plain, full path on the device."
            )
        return self
