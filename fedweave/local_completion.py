"""A completion service that lives as long as one simulated run."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedweave_core.settings import Settings


@contextmanager
def local_service(settings: Settings) -> Iterator[Settings]:
    """Yield settings that point at a loopback service, if they ask for one."""
    yield settings
