"""The files under a folder, and what their names say they hold."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedweave_core.errors import DataError
from fedweave_core.modality import Kind
from fedweave_core.progress import log
from fedweave_core.readers.manifest.sheet import MAX_ROWS

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SUFFIXES: dict[Kind, str] = {
    "image": "jpg jpeg png heic heif avif webp tif tiff gif bmp ppm pgm jp2",
    "video": "mp4 mov mkv avi webm m4v mpg mpeg h264",
    "audio": "wav flac mp3 ogg opus m4a aac aiff mp4 mov mkv webm",
    "signal": "csv tsv txt dat log npy xlsx",
    "vector": "npy csv",
    "text": "txt md",
}
SUFFIXES = {kind: frozenset(own.split()) for kind, own in _SUFFIXES.items()}
_JUNK = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r"}
_JUNK |= {"$recycle.bin", "system volume information", "lost+found"}
_NAMED = 5

Parts = tuple[str, ...]  # a file's folders and its name, from the folder that was listed


def suffix_of(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def list_files(folder: Path) -> list[Parts]:
    """In order, without what operating systems and editors leave behind."""
    files = []
    for parts, _ in walk(folder):
        files.append(parts)
        if len(files) > MAX_ROWS:
            raise DataError(f"{folder} has over {MAX_ROWS:,} files, the limit. Use a part of it.")
    return sorted(files)


def walk(folder: Path) -> Iterator[tuple[Parts, "os.DirEntry[str]"]]:
    """Follows links, but none that leads back to a folder above it."""
    pending: list[tuple[str, Parts, Parts]] = [(str(folder), (), ())]
    while pending:
        path, parts, above = pending.pop()
        if (real := os.path.realpath(path)) in above:
            continue
        try:
            entries = list(os.scandir(path))
        except OSError as error:
            raise DataError(f"Cannot look into {path}: {error.strerror}.") from None
        for entry in entries:
            if entry.name.startswith((".", "~$")) or entry.name.lower() in _JUNK:
                continue
            if entry.is_dir():
                pending.append((entry.path, (*parts, entry.name), (*above, real)))
            else:
                yield (*parts, entry.name), entry


def as_cell(parts: Parts) -> str:
    """The path as a manifest would have it."""
    return "./" * parts[0].startswith(("~", '"')) + "/".join(parts)


def name_left_out(folder: Path, files: Sequence[Parts], reason: str) -> None:
    if files:
        more = f" and {len(files) - _NAMED:,} more" * (len(files) > _NAMED)
        named = ", ".join("/".join(parts) for parts in files[:_NAMED])
        log.warning("%s: left out, %s: %s%s.", folder, reason, named, more)
