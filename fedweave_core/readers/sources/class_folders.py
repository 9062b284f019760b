"""A folder with a folder for each class, as the manifest that one would write for it."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.sources.csv_file import MAX_CELL_CHARACTERS
from fedweave_core.readers.sources.files import SUFFIXES, Parts, as_cell, name_left_out, suffix_of
from fedweave_core.readers.sources.folder_layout import Place, group_names, read_layout
from fedweave_core.readers.sources.wanted import Wanted, by_column


class _Sample(NamedTuple):
    """What the files of one sample share."""

    split: str
    label: str
    folders: Parts
    stem: str


def read_class_folders(root: Path, files: Sequence[Parts], wanted: Wanted) -> Sheet:
    """Files with one stem, in one class and split, are the sensors of one sample."""
    columns = by_column({n: m for n, m in wanted.modalities.items() if not m.columns})
    takers = {
        suffix: [h for h, own in columns.items() if any(suffix in SUFFIXES[m.kind] for m in own)]
        for suffix in {suffix_of(parts[-1]) for parts in files}
    }
    usable = [parts for parts in files if takers[suffix_of(parts[-1])]]
    places = read_layout(root, {parts[:-1] for parts in usable}, columns, wanted)
    samples: dict[_Sample, dict[str, Parts]] = defaultdict(dict)
    for parts in (parts for parts in usable if parts[:-1] in places):
        place, fitting = places[parts[:-1]], takers[suffix_of(parts[-1])]
        stem, headings = parts[-1].rpartition(".")[0], [place.sensor]
        if len(columns) > 1:
            stem, named = _without_sensor(stem, fitting)
            headings = [place.sensor or named]
        if headings[0] not in fitting:
            headings = _unnamed_file(root.joinpath(*parts), fitting, columns)
        sample = _Sample(place.split, place.label, place.others, stem)
        if samples[sample].keys() & headings:  # 1.jpg and 1.png
            sample = sample._replace(stem=parts[-1])
        samples[sample] |= dict.fromkeys(headings, parts)
    kinds = " or ".join(sorted({m.kind for m in wanted.modalities.values()}))
    if not samples:
        raise DataError(
            f"{root} has no {kinds} file in a class's folder. Put each class in a folder of its "
            "own, or name a manifest as `data`."
        )
    held = {(sample.label, heading) for sample, own in samples.items() for heading in own}
    if len({label for label, _ in held}) > 1 and len({h for _, h in held}) == len(held):
        raise DataError(
            f"No two folders in {root} hold the same kind of file, so they seem to be sensors and "
            "not classes. Put each class in a folder of its own, or name a manifest as `data`."
        )
    others = [parts for parts in files if not takers[suffix_of(parts[-1])]]
    name_left_out(root, others, f"as they are no {kinds} files")
    name_left_out(root, [p for p in usable if p[:-1] not in places], "as they lie in no class")
    return _sheet(root, samples, columns, wanted.label_heading)


def _without_sensor(stem: str, sensors: Collection[str]) -> tuple[str, str]:
    """`12_acc` is the `acc` of `12`."""
    words = re.split(r"[\W_]+", stem)
    for sensor in sorted(sensors, key=len, reverse=True):
        size = len(re.split(r"[\W_]+", sensor))
        for first in range(len(words)):
            if heading_key("".join(words[first : first + size])) == heading_key(sensor):
                return " ".join(words[:first] + words[first + size :]), sensor
    return " ".join(words), ""


def _unnamed_file(
    path: Path, fitting: list[str], columns: Mapping[str, list[Modality]]
) -> list[str]:
    """The columns of a file that names no sensor. One logger's file may hold several."""
    kinds = {heading: columns[heading][0].kind for heading in fitting}
    if "video" in kinds.values():
        fitting = [heading for heading in fitting if kinds[heading] == "video"]
    elif "text" in kinds.values():
        fitting = [heading for heading in fitting if kinds[heading] == "text"]
    if len(fitting) > 1 and not all(m.channels for heading in fitting for m in columns[heading]):
        raise DataError(
            f"{path} could be from {' or '.join(fitting)}. Put it in a folder of that name, or "
            f"call it {path.stem}_{fitting[0]}{path.suffix}. If it holds both, give each its "
            "`channels`."
        )
    return fitting


def _sheet(
    root: Path,
    samples: Mapping[_Sample, Mapping[str, Parts]],
    columns: Mapping[str, list[Modality]],
    label: str,
) -> Sheet:
    cells = {label: [sample.label for sample in samples]}
    for heading, (modality, *_) in columns.items():
        files = [own.get(heading) for own in samples.values()]
        if modality.kind == "text":
            cells[heading] = [_text_in(root.joinpath(*parts)) if parts else "" for parts in files]
        else:
            cells[heading] = [as_cell(parts) if parts else "" for parts in files]
        if not any(files):
            del cells[heading]
    if any(sample.split for sample in samples):
        cells["split"] = [sample.split for sample in samples]
    if groups := group_names([Place(own.folders, own.split, own.label) for own in samples]):
        cells["group"] = groups
    lines = ["/".join(next(iter(own.values()))) for own in samples.values()]
    return Sheet(
        str(root), root, list(cells), list(cells.values()), lines, label=label, of_folders=True
    )


def _text_in(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_CELL_CHARACTERS).replace("\0", "").strip()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Repair or remove it.") from None
