"""Find the file that a cell names, even if the manifest was written on Windows or a Mac."""

import os
import unicodedata
from functools import cache
from pathlib import Path, PureWindowsPath


class Locator:
    """Resolves the paths of one manifest."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listing = cache(_listing)
        self.find = cache(self._find)

    def _find(self, text: str) -> Path:
        """The file, or where it should have been."""
        literal = self._folder / os.path.expanduser(text.strip('"'))  # noqa: PTH111
        if os.path.exists(literal):  # noqa: PTH110 (Path.exists raises on an overlong name)
            return literal
        windows = PureWindowsPath(text.strip('"'))
        if windows.drive:  # the data was copied here from another machine, with the manifest
            tails = [windows.parts[first:] for first in range(1, len(windows.parts))]
        else:
            tails = [] if windows.root else [windows.parts]
        return next(filter(None, map(self._follow, tails)), literal)

    def _follow(self, parts: tuple[str, ...]) -> Path | None:
        place = self._folder
        for part in parts:
            names = [part] if part == ".." else self._listing(place).get(_fold(part), [])
            if part not in names and len(names) != 1:
                return None
            place /= part if part in names else names[0]
        return place


def _listing(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for path in folder.glob("*"):
        names.setdefault(_fold(path.name), []).append(path.name)
    return names


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
