"""Errors that users can act on. Each message names the cause and the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class FedweaveError(Exception):
    """Root of every error that is shown without a traceback."""


class SettingsError(FedweaveError):
    """A setting is unknown, ill-typed or contradicts another."""


class DataError(FedweaveError):
    """A data file cannot be used as it is."""


class RunError(FedweaveError):
    """A run cannot start, go on or be read."""


class MissingExtraError(FedweaveError):
    """An optional library is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that a missing one names its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. "
            f'In the fedweave checkout, run: pip install ".[{extra}]"\n'
            "For a fleet's device, make a new bundle: fedweave deploy add-node NAME --upgrade"
        ) from error


def without_data(error: Exception) -> str:
    """What a device tells the server. Most messages can quote file names and cells, and stay."""
    if isinstance(error, SettingsError | MissingExtraError):
        return str(error)
    return f"{type(error).__name__} on the device. Run `fedweave doctor` there, or read its log"


def suggest(typed: str, valid: Iterable[str]) -> str:
    """A sentence that names the valid spelling nearest to `typed`."""
    from rapidfuzz import process, utils

    nearest = process.extractOne(typed, sorted(valid), processor=utils.default_process)
    return f"Did you mean '{nearest[0]}'?" if nearest else ""
