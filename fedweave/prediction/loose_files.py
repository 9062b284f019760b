"""Files that come without a manifest, and which of a model's sensors each is from."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedweave_core.errors import DataError, suggest
from fedweave_core.modality import Modality
from fedweave_core.readers.names import heading_key
from fedweave_core.readers.signals.reader import read_track
from fedweave_core.readers.sources.csv_file import SEPARATORS, read_csv

_SUFFIXES = {
    "image": "jpg jpeg png heic heif avif webp tif tiff gif bmp ppm pgm jp2",
    "video": "mp4 mov mkv avi webm m4v mpg mpeg",
    "audio": "wav flac mp3 ogg opus m4a aac aiff mp4 mov mkv webm",
    "signal": "csv tsv txt dat log npy",
    "vector": "npy",
    "text": "txt md",
}
_NAMES_A_FILE = re.compile(rf"\.({'|'.join(' '.join(_SUFFIXES.values()).split())})\b", re.I)
_HEAD_CHARACTERS = 1 << 16


def is_manifest(path: Path, modalities: Mapping[str, Modality]) -> bool:
    """Also for what is nothing else, so that the manifest's reader says what is wrong."""
    if not path.is_file():
        return not path.is_dir()
    if not (fitting := _columns_for(path, modalities)):
        return True
    if _suffix(path) not in ("csv", "tsv", "txt"):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(_HEAD_CHARACTERS)
    cells = set(map(heading_key, re.split(f"[{SEPARATORS}\n]", head)))
    named = {h: m for h, m in _by_column(modalities).items() if heading_key(h) in cells}
    if any(m.kind != "signal" or _holds_words(path, heading) for heading, m in named.items()):
        return True
    is_signal = any(modality.kind == "signal" for modality in fitting.values())
    lines = head.strip().splitlines()[1:]
    naming = sum(bool(_NAMES_A_FILE.search(line)) for line in lines)
    return is_signal and 10 * naming >= len(lines)  # its header may name a file or two


def rows_of_files(
    path: Path, modalities: Mapping[str, Modality], sensor: str | None
) -> tuple[dict[Path, dict[str, Path | str]], dict[str, Modality]]:
    """A manifest's row for the file, or for each file under the folder that the model can read.

    Also the modalities to read them with.
    """
    if sensor and sensor not in modalities:
        raise DataError(f"The model has no sensor '{sensor}'. {suggest(sensor, modalities)}")
    every, modalities = modalities, {sensor: modalities[sensor]} if sensor else modalities
    if path.is_dir():
        shown = (
            p for p in path.rglob("*") if not any(n[0] == "." for n in p.relative_to(path).parts)
        )
        files = sorted(p for p in shown if p.is_file() and not is_manifest(p, modalities))
        if not files:
            kinds = " or ".join(sorted({modality.kind for modality in modalities.values()}))
            raise DataError(f"{path} holds no {kinds} file. Name a manifest, or another folder.")
    elif path.is_file():
        files = [path]
    else:
        raise DataError(f"{path} does not exist.")
    own = _as_headed_in(files[0], modalities)
    rows = {file: _row(file, _columns_for(file, own) or _by_column(own)) for file in files}
    return rows, {**every, **own}


def _holds_words(path: Path, heading: str) -> bool:
    """A recording may well have a channel that is named as its sensor is."""
    try:
        cells = read_csv(path, [heading]).require(heading)
    except DataError:
        return False
    return 2 * sum(not re.fullmatch(r"[-+\d.,eE]*", cell) for cell in cells) > sum(map(bool, cells))


def _as_headed_in(file: Path, modalities: Mapping[str, Modality]) -> dict[str, Modality]:
    """With `acc_x` for the channel `x` of `acc`, if that is how the file heads it."""
    return {
        name: with_prefix(name, own)
        if own.kind == "signal" and own.channels and _is_prefixed(file, name, own)
        else own
        for name, own in modalities.items()
    }


def with_prefix(name: str, modality: Modality) -> Modality:
    return modality.model_copy(
        update={"channels": [f"{name} {c}" for c in modality.channels or ()]}
    )


def told_apart(file: Path, columns: Mapping[str, Sequence[int]]) -> list[str]:
    """Of the sensors that fit these `columns`: all if each has its own, or else the one named."""
    places = [place for own in columns.values() for place in own]
    if len(columns) == 1 or len(set(places)) == len(places):
        return list(columns)
    words = set(re.split(r"[\W_]+", f"{file.parent.name} {file.stem}".casefold()))
    named = [name for name in columns if name.casefold() in words]
    return named if len(named) == 1 else []


def kinds_of_file(file: Path) -> set[str]:
    return {kind for kind, suffixes in _SUFFIXES.items() if _suffix(file) in suffixes.split()}


def _row(file: Path, columns: Mapping[str, Modality]) -> dict[str, Path | str]:
    if len(columns) > 1:
        fitting = {h: own for h, m in columns.items() if (own := _channel_columns(file, m))}
        if not (headings := told_apart(file, fitting)):
            raise DataError(
                f"{file} could be from {' or '.join(fitting or columns)}. "
                "Say which with `--sensor`, or `sensor=` in Python."
            )
        columns = {heading: columns[heading] for heading in headings}
    return {
        heading: file.read_text("utf-8-sig", "replace")
        if modality.kind == "text"
        else file.absolute()
        for heading, modality in columns.items()
    }


def _channel_columns(file: Path, modality: Modality) -> Sequence[int]:
    """Empty if the file lacks them. Any kind but a signal takes the whole file."""
    try:
        choice = read_track(file, modality).choice if modality.kind == "signal" else None
    except DataError:
        return ()
    return choice.channels if choice else (0,)


def _is_prefixed(file: Path, name: str, modality: Modality) -> bool:
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        head = heading_key(text.read(_HEAD_CHARACTERS // 16))
    return all(heading_key(f"{name} {channel}") in head for channel in modality.channels or ())


def _columns_for(file: Path, modalities: Mapping[str, Modality]) -> dict[str, Modality]:
    kinds = kinds_of_file(file)
    return _by_column({name: own for name, own in modalities.items() if own.kind in kinds})


def _by_column(modalities: Mapping[str, Modality]) -> dict[str, Modality]:
    """A video and its sound share one."""
    return {modality.column or name: modality for name, modality in modalities.items()}


def _suffix(file: Path) -> str:
    return file.suffix.lower().removeprefix(".")
