"""The modalities of a folder or of Python values, where they are plain without being named."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fedweave_core.errors import SettingsError
from fedweave_core.modality import Kind, Modality
from fedweave_core.readers.manifest.number_columns import number_columns
from fedweave_core.readers.manifest.sheet import Sheet, is_array
from fedweave_core.readers.manifest.wide import EVERYTHING, is_id_or_clock
from fedweave_core.readers.signals.headings import hint
from fedweave_core.readers.sources.files import SUFFIXES, list_files, suffix_of
from fedweave_core.readers.sources.python_values import FEATURES

_MEDIA: tuple[Kind, ...] = ("image", "video", "audio")
_SAMPLED = 20
_ROWS_A_LABEL_LASTS = 20
_HEAD_BYTES = 8192


def modalities_of_folder(root: Path) -> dict[str, Modality]:
    """One for each kind of file that is more than a stray, named as its kind is."""
    files = list_files(root)
    files = [parts for parts in files if len(parts) > 1] or files
    counts: Counter[Kind] = Counter()
    for suffix, count in Counter(suffix_of(parts[-1]) for parts in files).items():
        own = [parts for parts in files if suffix_of(parts[-1]) == suffix]
        if kind := _kind_of_files([root.joinpath(*p) for p in own[:: count // _SAMPLED + 1]]):
            counts[kind] += count
    kinds = sorted(kind for kind, count in counts.items() if 10 * count > max(counts.values()))
    if not kinds:
        raise SettingsError(f"{root} holds no picture, video, sound, signal or text. Check `data`.")
    if "vector" in kinds:
        raise SettingsError(
            f"The .npy files in {root} have one dimension. Say what they are: "
            "`modalities: {features: vector}` or `modalities: {sensor: signal}`."
        )
    if "signal" in kinds and len(kinds) > 1:  # such files often annotate the others
        raise SettingsError(
            f"{root} holds {' and '.join(kinds)} files. Name those to learn from, as in "
            f"`modalities: {{{', '.join(f'{kind}: {kind}' for kind in kinds)}}}`."
        )
    return {kind: Modality(kind=kind) for kind in kinds}


def modalities_of_values(sheet: Sheet) -> dict[str, Modality]:
    """Arrays, paths and sentences are a modality each. All columns of numbers make one vector."""
    sheet.locate(sheet.label)
    numbers, modalities, has_numbers = number_columns(sheet), {}, False
    for place, heading in enumerate(sheet.headings):
        if sheet.is_bookkeeping(heading) or is_id_or_clock(heading):
            continue
        if numbers(place):
            has_numbers = True
        else:
            modalities[re.sub("[+/]", " ", heading)] = _modality_of_column(sheet, heading)
    if has_numbers:
        _refuse_log(sheet)
        name = "numbers" if FEATURES in modalities else FEATURES
        modalities[name] = Modality(kind="vector", columns=[EVERYTHING])
    if not modalities:
        raise SettingsError(f"{sheet.name} has labels, and nothing to learn them from.")
    return modalities


def _refuse_log(sheet: Sheet) -> None:
    """Its neighbouring rows are alike, so a split by rows would flatter any model."""
    labels = sheet.require(sheet.label)
    changes = sum(before != label for before, label in pairwise(labels))
    clocks = [heading for heading in sheet.headings if hint(heading, "") in ("time", "clock")]
    if clocks and _ROWS_A_LABEL_LASTS * changes < len(labels):
        raise SettingsError(
            f"{sheet.name} looks like a continuous log, with '{clocks[0]}' for its clock. If so, "
            "pass modalities={'sensor': {'kind': 'signal', 'window': '2s'}}. If each row is a "
            "sample, pass modalities={'features': {'kind': 'vector', 'columns': '*'}}."
        )


def _modality_of_column(sheet: Sheet, heading: str) -> Modality:
    cells: list[Any] = [cell for cell in sheet.column(heading) or () if cell is not None]
    some = cells[:: len(cells) // _SAMPLED + 1]
    if all(map(is_array, some)):
        return _modality_of_arrays(heading, cells, [np.shape(cell) for cell in some])
    paths = [Path(str(cell)) for cell in some if len(str(cell)) < 256]
    paths = [path for path in paths if path.is_file()]
    if 2 * len(paths) > len(some) and (kind := _kind_of_files(paths)) not in (None, "text"):
        return Modality(kind=kind)
    texts = list(map(str, cells))
    are_sentences = 2 * sum(" " in text and text[:1].isalpha() for text in texts) > len(texts)
    if are_sentences and 2 * len(set(texts)) > len(texts):
        return Modality(kind="text")
    raise SettingsError(
        f"Cannot tell what '{heading}' holds ({texts[0]:.40}). Drop it, turn its categories into "
        f"numbers with `pandas.get_dummies`, or give `modalities`, as in {{'{heading}': 'text'}}."
    )


def _modality_of_arrays(
    heading: str, cells: Sequence[Any], shapes: Sequence[tuple[int, ...]]
) -> Modality:
    if len(shape := shapes[0]) > 2:
        raise SettingsError(
            f"Each sample of '{heading}' has the shape {shape}. Give pictures and videos as "
            "paths, a signal as steps by channels, and a vector as one row."
        )
    if len(shape) == 2 and all(steps < channels for steps, channels, *_ in shapes):
        raise SettingsError(
            f"Each sample of '{heading}' has {shape[0]} steps of {shape[1]} channels. If it is the "
            f"other way round, pass `X.swapaxes(1, 2)`; if not, give `modalities` with a signal."
        )
    if len(shape) == 2 or len(set(shapes)) > 1:
        return Modality(kind="signal")
    if any(np.isnan(np.asarray(cell, float)).any() for cell in cells):
        return Modality(kind="vector", columns=[EVERYTHING])
    return Modality(kind="vector")


def _kind_of_files(paths: Sequence[Path]) -> Kind | None:
    """Of files with one suffix."""
    suffix = suffix_of(paths[0].name)
    if kind := next((kind for kind in _MEDIA if suffix in SUFFIXES[kind]), None):
        return kind
    heads = list(map(_head, paths)) if suffix in {"npy", *SUFFIXES["text"]} else []
    if suffix == "npy":
        return "vector" if any(re.search(rb"'shape': \(\d+,\)", h) for h in heads) else "signal"
    if heads:
        text = b"".join(head[len(head) // 2 :] for head in heads)
        if len(re.findall(rb"\d", text)) <= len(re.findall(rb"[A-Za-z\x80-\xff]", text)):
            return "text"
    return "signal" if suffix in SUFFIXES["signal"] else None


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
