"""Continuous logs with a column of labels, as a manifest with a row for each stretch."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.modality import Modality
from fedweave_core.progress import log
from fedweave_core.readers.manifest.sheet import MAX_ROWS, Sheet
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.signals.labels import Stretch, label_stretches
from fedweave_core.readers.sources.files import (
    SUFFIXES,
    Parts,
    as_cell,
    name_left_out,
    suffix_of,
)
from fedweave_core.readers.sources.first_rows import first_rows
from fedweave_core.readers.sources.folder_layout import log_layout
from fedweave_core.readers.sources.wanted import Wanted, by_column, headings_of

_OWNERSHIP = ("group", "device", "split")
_NAMES_A_FILE = re.compile(rf"\.({'|'.join(sorted(SUFFIXES['signal']))})\b", re.IGNORECASE)
_NUMBER = re.compile(r'"?[-+]?[\d.,]+(e[-+]?\d+)?"?', re.IGNORECASE)

Row = dict[str, str | float]


def is_log(path: Path, wanted: Wanted) -> bool:
    """Whether a file holds a signal itself, where a manifest would name the files of one."""
    if not (signals := _signals(wanted)):
        return False
    rows, ours = first_rows(path), set(map(heading_key, by_column(signals)))
    others = set(map(heading_key, headings_of(wanted.modalities))) - ours
    for number, row in enumerate(rows):
        for place, key in enumerate(map(heading_key, row)):
            below = (own[place].strip() for own in rows[number + 1 :] if place < len(own))
            # A log may well have a channel that is named as its sensor is.
            if key in others or (key in ours and not any(map(_NUMBER.fullmatch, below))):
                return False
    return 10 * sum(bool(_NAMES_A_FILE.search(" ".join(row))) for row in rows[1:]) <= len(rows[1:])


def are_logs(root: Path, files: Sequence[Parts], wanted: Wanted) -> bool:
    """Whether a folder's files label themselves, and are not sorted into classes."""
    tables = [parts for parts in files if suffix_of(parts[-1]) in SUFFIXES["signal"]]
    if not (tables and (signals := _signals(wanted))) or signals != wanted.modalities:
        return False
    nested = [parts for parts in tables if len(parts) > 1]
    if not nested:
        return all(is_log(root.joinpath(*parts), wanted) for parts in tables[:3])
    first, modality = root.joinpath(*nested[0]), _lead(signals)
    try:
        labels = {own.label for own in label_stretches(first, modality, wanted.label_heading).runs}
    except DataError:
        return False
    return len(labels) > 1 or bool(wanted.label and labels)


def read_logs(source: Path, files: Sequence[Parts] | None, wanted: Wanted) -> Sheet:
    """One log, or the `files` of a folder. A stretch that is shorter than a window is left out."""
    root, signals = source if files else source.parent, _signals(wanted)
    if len(by_column(signals)) > 1 and not all(own.channels for own in signals.values()):
        raise SettingsError(f"{', '.join(signals)} are in one log, so give each its `channels`.")
    if wanted.sheet and not all(own.sheet for own in signals.values()):
        raise SettingsError("A log's `sheet` belongs to its modality. Move the setting there.")
    logs = (
        [p for p in files if suffix_of(p[-1]) in SUFFIXES["signal"]] if files else [(source.name,)]
    )
    name_left_out(root, sorted(set(files or ()) - set(logs)), "as they are no logs")
    places = log_layout({parts[:-1] for parts in logs})
    name_left_out(root, [p for p in logs if p[:-1] not in places], "as they lie in no split")
    rows: list[Row] = []
    failures, short = [], 0
    for parts in (parts for parts in logs if parts[:-1] in places):
        try:
            found = list(_stretches(root.joinpath(*parts), _lead(signals), wanted.label_heading))
        except DataError as error:
            failures.append(str(error))
            continue
        own: Row = {**places[parts[:-1]], **dict.fromkeys(by_column(signals), as_cell(parts))}
        rows += [own | row for row in found if row]
        short += found.count({})
        if len(rows) > MAX_ROWS:
            raise DataError(f"{source} has over {MAX_ROWS:,} stretches of one label. Set `window`.")
    _report(source, len(logs), failures, short, len(rows))
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    log_heading = next(iter(by_column(signals)))
    return Sheet(
        str(source),
        root,
        headings,
        [[row.get(heading, "") for row in rows] for heading in headings],
        [f"{row[log_heading]} from {row['start']:.10g} to {row['end']:.10g}" for row in rows],
        label=wanted.label_heading,
        of_logs=True,
    )


def _signals(wanted: Wanted) -> dict[str, Modality]:
    return {name: own for name, own in wanted.modalities.items() if own.kind == "signal"}


def _lead(signals: Mapping[str, Modality]) -> Modality:
    return max(signals.values(), key=lambda own: bool(own.window))


def _stretches(path: Path, modality: Modality, label: str) -> Iterator[Row]:
    """An empty row for each that is too short. A new group or device begins a new stretch."""
    found = label_stretches(path, modality, label)
    headings = {heading_key(heading) for heading in found.headings} - {heading_key(label)}
    columns = {label: found.runs} | {
        name: label_stretches(path, modality, name).runs for name in _OWNERSHIP if name in headings
    }
    window = modality.window or 0
    shortest = float(window[:-1]) if isinstance(window, str) else window * found.step
    changes = sorted({run.start for name in _OWNERSHIP for run in columns.get(name, ())})
    for start, end, _ in found.runs:
        inner = changes[bisect_right(changes, start) : bisect_right(changes, end - found.step / 2)]
        for first, last in zip([start, *inner], [*inner, end], strict=True):
            if last - first < shortest - found.step / 2:
                yield {}
            else:
                names = {name: _value_at(runs, first) for name, runs in columns.items()}
                yield {**names, "start": first, "end": last}


def _value_at(runs: Sequence[Stretch], moment: float) -> str:
    before = bisect_right(runs, moment, key=lambda run: run.start)
    return runs[before - 1].label if before and moment < runs[before - 1].end else ""


def _report(source: Path, logs: int, failures: list[str], short: int, kept: int) -> None:
    if 2 * len(failures) > logs:
        remedy = (
            " A log names its column of classes in the setting `label`. Files without one need a "
            "folder for each class, or a manifest."
        )
        raise DataError(failures[0] + remedy * ("of labels" in failures[0]))
    for failure in failures:
        log.warning("%s. That file is left out.", failure.rstrip("."))
    if short > 10 * kept:
        raise DataError(
            f"In {source}, {short:,} of {short + kept:,} stretches of one label are shorter than "
            "a window. Shorten `window`, and check that `label` names a column of classes: "
            "fedweave classifies, and does not predict a measurement."
        )
    if not kept:
        raise DataError(f"{source} has no labelled rows. Check the setting `label`.")
    if short:
        log.warning("%s: left out %d stretches that are shorter than a window.", source, short)
