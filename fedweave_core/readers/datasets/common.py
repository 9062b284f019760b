"""What the data set readers share."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.schema import Schema
from fedweave_core.settings import Settings

OptionsT = TypeVar("OptionsT", bound=Schema)


def parse_options(settings: Settings, schema: type[OptionsT]) -> OptionsT:
    """The data set's `dataset-options`."""
    return schema.parse(settings.dataset_options, f"dataset-options of {settings.dataset}")


def refuse_options(settings: Settings) -> None:
    """For a data set that has no options."""
    if settings.dataset_options:
        raise SettingsError(f"{settings.dataset} takes no `dataset-options`. Leave them out.")


def find(settings: Settings, landmark: str, home_page: str) -> Path:
    """The file or folder `landmark`, inside `data` or the folders that unpacking adds."""
    remedy = f"Download it from {home_page}, unpack it, and pass --set data=FOLDER."
    if settings.data is None:
        raise SettingsError(f"Say where {settings.dataset} is. {remedy}")
    for depth in ("", "*/", "*/*/"):
        for found in sorted(settings.data.glob(depth + landmark)):
            if "__MACOSX" not in found.parts:
                return found
    problem = f"holds no {landmark}" if settings.data.exists() else "does not exist"
    raise DataError(f"{settings.data} {problem}, so it is not {settings.dataset}. {remedy}")


@contextmanager
def official(path: object) -> Iterator[None]:
    """Wrap the parsing of `path`, so that a damaged file is named."""
    try:
        yield
    except (OSError, ValueError, LookupError, BadZipFile, zlib.error) as error:
        raise DataError(
            f"{path} is not as the official download has it ({error}). Download it again."
        ) from error


def lines(path: Traversable) -> list[str]:
    """The lines of an official list that are not blank."""
    return [line for line in path.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
