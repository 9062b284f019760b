"""When unreadable cells stop a job, and how they are reported."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fedweave_core.errors import DataError
from fedweave_core.samples import Unreadable

Parsed = TypeVar("Parsed")

_REASONS_SHOWN = 5


def attempt(parse: Callable[..., Parsed], *arguments: Any) -> Parsed | Unreadable:
    """The result of `parse`, with a bad cell as a value instead of an error."""
    try:
        return parse(*arguments)
    except DataError as error:
        return Unreadable(str(error))


def require_mostly_readable(name: str, cells: Sequence[object], reasons: Sequence[str]) -> None:
    """Raise DataError if over half of a column's filled cells failed, each for one of `reasons`.

    A few bad cells are damaged files. So many point to a mistake that would spoil the whole job.
    """
    if 2 * len(reasons) > _filled(cells):
        raise DataError(
            f"{_count(name, cells, reasons)}. Check their kind and their paths, which in a "
            f"manifest are relative to it:{_listed(reasons)}"
        )


def describe_unreadable(name: str, cells: Sequence[object], reasons: Sequence[str]) -> str:
    """The warning for a job that goes on without these cells."""
    return f"{_count(name, cells, reasons)}, and count as missing:{_listed(reasons)}"


def _filled(cells: Sequence[object]) -> int:
    return sum(cell is not None for cell in cells)


def _count(name: str, cells: Sequence[object], reasons: Sequence[str]) -> str:
    return f"{len(reasons)} of {_filled(cells)} cells of '{name}' are unreadable"


def _listed(reasons: Sequence[str]) -> str:
    lines = list(dict.fromkeys(reasons))
    if len(lines) > _REASONS_SHOWN:
        lines[_REASONS_SHOWN:] = [f"and {len(lines) - _REASONS_SHOWN} more"]
    return "".join(f"\n  {line}" for line in lines)
