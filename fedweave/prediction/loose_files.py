"""Files that come without a manifest, and which of a model's sensors each is from."""

import re
from collections.abc import Mapping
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
) -> dict[Path, dict[str, Path | str]]:
    """A manifest's row for the file, or for each file under the folder that the model can read."""
    if sensor and sensor not in modalities:
        raise DataError(f"The model has no sensor '{sensor}'. {suggest(sensor, modalities)}")
    modalities = {sensor: modalities[sensor]} if sensor else modalities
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
    return {
        file: _row(file, _columns_for(file, modalities) or _by_column(modalities)) for file in files
    }


def _holds_words(path: Path, heading: str) -> bool:
    """A recording may well have a channel that is named as its sensor is."""
    try:
        cells = read_csv(path, [heading]).require(heading)
    except DataError:
        return False
    return 2 * sum(not re.fullmatch(r"[-+\d.,eE]*", cell) for cell in cells) > sum(map(bool, cells))


def _row(file: Path, columns: Mapping[str, Modality]) -> dict[str, Path | str]:
    if len(columns) > 1:
        columns = _told_apart(file, columns)
    return {
        heading: file.read_text("utf-8-sig", "replace")
        if modality.kind == "text"
        else file.absolute()
        for heading, modality in columns.items()
    }


def _told_apart(file: Path, columns: Mapping[str, Modality]) -> dict[str, Modality]:
    """By its channels, or else by its name. One logger's file may hold several sensors."""
    fitting = {heading: m for heading, m in columns.items() if _has_channels(file, m)}
    channels = [channel for m in fitting.values() for channel in m.channels or ["1"]]
    if len(fitting) == 1 or (
        fitting and "1" not in channels and len(set(channels)) == len(channels)
    ):
        return fitting
    words = set(re.split(r"[\W_]+", f"{file.parent.name} {file.stem}".casefold()))
    if len(named := {h: m for h, m in fitting.items() if h.casefold() in words}) == 1:
        return named
    raise DataError(
        f"{file} could be from {' or '.join(fitting or columns)}. "
        "Say which with `--sensor`, or `sensor=` in Python."
    )


def _has_channels(file: Path, modality: Modality) -> bool:
    try:
        return modality.kind != "signal" or bool(read_track(file, modality))
    except DataError:
        return False


def _columns_for(file: Path, modalities: Mapping[str, Modality]) -> dict[str, Modality]:
    suffix = _suffix(file)
    return _by_column({n: m for n, m in modalities.items() if suffix in _SUFFIXES[m.kind].split()})


def _by_column(modalities: Mapping[str, Modality]) -> dict[str, Modality]:
    """A video and its sound share one."""
    return {modality.column or name: modality for name, modality in modalities.items()}


def _suffix(file: Path) -> str:
    return file.suffix.lower().removeprefix(".")
