"""What the folders above a file say of it: its split, its class, its sensor and its group."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedweave_core.errors import DataError
from fedweave_core.readers.names import SPLIT_WORDS, class_key, heading_key
from fedweave_core.readers.sources.files import Parts
from fedweave_core.readers.sources.wanted import Wanted

_SPLIT_LEVELS = 3
_FEWEST_GROUPS = 3


@dataclass(frozen=True)
class Place:
    """What a folder's path says. The folders that are not yet understood are `others`."""

    others: Parts
    split: str = ""
    label: str = ""
    sensor: str = ""


def read_layout(
    root: Path, folders: Collection[Parts], sensors: Collection[str], wanted: Wanted
) -> dict[Parts, Place]:
    """The place of each folder that lies in a class. `sensors` may have folders of their own."""
    places = {folder: Place(folder) for folder in folders if folder}
    places = _with_splits(_with_sensors(places, sensors), fewest_folders=2)
    level = _class_level(root, [place.others for place in places.values()], wanted)
    places = {
        folder: replace(place, label=place.others[level], others=_without(place.others, level))
        for folder, place in places.items()
        if len(place.others) > level
    }
    if wanted.classes:
        return places
    _refuse_sides_as_classes(root, {place.label for place in places.values()})
    # Competitions keep the files without an answer in `test/unknown`.
    key, by_side = class_key(), defaultdict(set)
    for place in places.values():
        by_side[place.split].add(key(place.label))
    trained = by_side["train"]
    unlabelled = {s for s, own in by_side.items() if len(own) == 1 and own.isdisjoint(trained)}
    return {f: p for f, p in places.items() if len(trained) < 2 or p.split not in unlabelled}


def log_layout(folders: Collection[Parts]) -> dict[Parts, dict[str, str]]:
    """The `split` and `group` that each folder of logs gives, if any."""
    places = _with_splits({folder: Place(folder) for folder in folders}, fewest_folders=1)
    groups = group_names(list(places.values())) or [""] * len(places)
    return {
        folder: {key: name for key, name in (("split", place.split), ("group", group)) if name}
        for (folder, place), group in zip(places.items(), groups, strict=True)
    }


def group_names(places: Sequence[Place]) -> list[str] | None:
    """A further folder holds one person's files, or one video's frames, so they stay together."""
    distinct = set(places)
    common = set.intersection(*(set(place.others) for place in distinct))
    names = {p: next((name for name in p.others if name not in common), "") for p in distinct}
    by_class = Counter(label for label, _ in {(p.label, name) for p, name in names.items()})
    if len(set(names.values())) < _FEWEST_GROUPS or max(by_class.values()) == 1:
        return None
    # The split that a user gave stands, even if it has one person on both sides.
    sides = Counter(name for name, _ in {(name, p.split) for p, name in names.items()})
    return [
        f"{place.split}/{name}" if (name := names[place]) and sides[name] > 1 else name
        for place in places
    ]


def _with_sensors(places: dict[Parts, Place], sensors: Collection[str]) -> dict[Parts, Place]:
    named = {heading_key(sensor): sensor for sensor in sensors}
    for folder in places:
        found = [level for level, name in enumerate(folder) if heading_key(name) in named]
        if found and len(folder) > 1:  # a folder with none above it is a class, whatever its name
            sensor = named[heading_key(folder[found[-1]])]
            places[folder] = Place(_without(folder, found[-1]), sensor=sensor)
    return places


def _with_splits(places: dict[Parts, Place], fewest_folders: int) -> dict[Parts, Place]:
    level = _split_level([place.others for place in places.values()], fewest_folders)
    if level is None:
        return places
    found = {}
    for folder, place in places.items():
        above, below = place.others[:level], place.others[level:]
        if below and (side := _side(below[0])):
            is_doubled = below[1:2] == below[:1] and len(below) > fewest_folders  # by an archive
            found[folder] = replace(place, split=side, others=above + below[1 + is_doubled :])
    return found


def _split_level(paths: list[Parts], fewest_folders: int) -> int | None:
    """The highest with several sides, or else with one alone. `train` beside `bus` is a class."""
    lone = None
    for level in range(_SPLIT_LEVELS):
        deep = [path for path in paths if len(path) > max(level, fewest_folders - 1)]
        sides = {_side(path[level]) for path in deep}
        may_be_classes = fewest_folders > 1 and all(len(path) == level + 1 for path in deep)
        if len(sides - {""}) > 1 and not (may_be_classes and "" in sides):
            return level
        if lone is None and sides and "" not in sides:
            is_one_name = len({path[level] for path in deep}) == 1
            lone = level if is_one_name or not may_be_classes else None
    return lone


def _side(name: str) -> str:
    """`Training Set` and `seg_test` count too."""
    words = re.findall(r"[a-z]+", name.lower().removesuffix("set"))
    sides = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return sides.pop() if len(sides) == 1 else ""


def _class_level(root: Path, paths: list[Parts], wanted: Wanted) -> int:
    classes = wanted.classes
    depth = max(map(len, paths), default=0)
    levels = [{path[level] for path in paths if len(path) > level} for level in range(depth)]
    key = class_key(classes)
    matches = [len(set(map(key, names)) & set(map(key, classes))) for names in levels]
    if any(matches):
        return matches.index(max(matches))
    level = 0
    while level + 1 < depth and len(levels[level]) == 1:  # what an archive unpacks into
        if wanted.may_be_one_class:
            raise _undecided(root, levels[level], levels[level + 1])
        level += 1
    below = defaultdict(set)
    for path in paths:
        if len(path) > level + 1:
            below[path[level + 1]].add(path[level])
    shared = sorted(name for name, above in below.items() if len(above) > 1)
    if len(shared) > 1 and 2 * len(shared) > len(below):
        raise _undecided(root, levels[level], shared)
    return level


def _refuse_sides_as_classes(root: Path, labels: Collection[str]) -> None:
    sides = [name for name in labels if name.lower() in SPLIT_WORDS]
    sides = list(labels) if all(map(_side, labels)) else sides
    if len(set(map(_side, sides))) > 1:
        raise DataError(
            f"In {root}, {_some(sides)} are the sides of a split, and have no folders for classes. "
            "Sort their files, as in train/cat/1.jpg, or name a manifest as `data`. If these are "
            "the classes, list them in `classes`."
        )


def _undecided(root: Path, above: Collection[str], below: Collection[str]) -> DataError:
    return DataError(
        f"In {root}, the classes could be {_some(above)}, or the folders in them: {_some(below)}. "
        "List them in the setting `classes`. If the others are sensors, name each in `modalities` "
        "instead."
    )


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:4]) + ", ..." * (len(names) > 4)


def _without(parts: Parts, level: int) -> Parts:
    return parts[:level] + parts[level + 1 :]
