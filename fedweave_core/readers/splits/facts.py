"""All that a split looks at."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, filterfalse
from typing import NamedTuple, TypeVar

from fedweave_core.readers.manifest.windows import Span
from fedweave_core.samples import Split

Key = TypeVar("Key", bound=Hashable)


class Facts(NamedTuple):
    """One sample. Only its span depends on the modalities that were chosen."""

    row: int  # that it was cut from
    label: str
    given: Split
    unit: str  # equal for copies, and for the windows of a recording
    group: str  # the user's, joined with those that share its rows; "" if its device has none
    columns: frozenset[str]  # under which its row has something
    span: Span | None = None  # where recordings are cut
    is_of_log: bool = False  # then its row is one stretch of a longer recording


def places_by(keys: Iterable[Key]) -> dict[Key, list[int]]:
    """Where each key occurs."""
    places: dict[Key, list[int]] = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return dict(places)


def connect(key_columns: Sequence[Sequence[str]]) -> list[str]:
    """For each row, the smallest key that it reaches through shared keys. "" is no key."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.get(key, key)) != key:
            parents[key] = key = parents.get(parent, parent)
        return key

    rows = [tuple(filter(None, keys)) or ("",) for keys in zip(*key_columns, strict=True)]
    shared = {key for key, count in Counter(chain.from_iterable(rows)).items() if count > 1}
    for keys in filterfalse(shared.isdisjoint, rows):  # most rows share nothing
        smallest, *others = sorted({root(key) for key in keys})
        parents.update(dict.fromkeys(others, smallest))
    return [root(min(keys)) for keys in rows]
