"""Vectors that are written out in their cells: `[1, 2.5]`, `1 2.5`, `1;2,5` and the like."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from fedweave_core.errors import DataError
from fedweave_core.modality import DecimalMark
from fedweave_core.readers.manifest.decimals import column_mark
from fedweave_core.readers.spelling import parse_number

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_SINGLE = re.compile(r"[-+]?(\d+(\.\d*)?|[1-9]\d{0,2}([,\s])\d{3}(\3\d{3})*((?!\3)[.,]\d+)?)")
_NO_PAIR = re.compile(r"^[^,\s]+$|[,\s]0\d\d|[\u00a0\u202f]")
_JUDGED_NUMBERS = 100_000


def is_inline(cell: Any) -> bool:
    return isinstance(cell, str) and not re.search(r"\.[a-zA-Z]{3}\"?$|\.xls[xmb]$", cell[-5:])


def inline_reader(
    cells: Sequence[Any], separator: str, decimal: DecimalMark | None, column: str
) -> Callable[[str, str], list[float]]:
    """Reads any of a column's `cells`, with the decimal mark that they have between them."""
    texts = list(filter(is_inline, cells))
    # Beside 987 or 1,005, the cell 1,234 is one number too, and no pair.
    are_single = all(map(_SINGLE.fullmatch, texts)) and any(map(_NO_PAIR.search, texts))
    numbers: list[str] = []
    for text in texts:
        numbers += [text] if are_single else _parts(text, separator)
        if len(numbers) > _JUDGED_NUMBERS:
            break
    # A comma that is left between the numbers' own separators is not the file's.
    between = ";" if not are_single and any("," in number for number in numbers) else separator
    mark = column_mark(numbers, between, decimal, column)

    def read(text: str, source: str) -> list[float]:
        if mark != ",":
            with suppress(ValueError):
                return list(map(float, text.strip("[] ").replace(", ", " ").split()))
        try:
            return [
                parse_number(n, mark) for n in ([text] if are_single else _parts(text, separator))
            ]
        except ValueError:
            raise DataError(
                f"{source}: '{text:.40}' is neither numbers nor a .npy or .csv"
            ) from None

    return read


def _parts(text: str, separator: str) -> list[str]:
    inner = text.strip("[]{} ")
    inner = inner.strip("()") if "," in inner else inner  # an accountant's (5) is no vector
    if re.search(r"[;|]|\d\s+[-+\d]", inner):
        parts = re.split(r"\s*[;|\s]\s*", inner)
        if "." not in inner or all(_is_one_number(part) for part in parts):
            return parts
    elif separator != "," and re.fullmatch(r"-?(\d+|\d{1,3}(\.\d{3})+),\d+([eE].*)?", text):
        return [text]
    return re.split(r"\s*[,;|\s]\s*", inner)


def _is_one_number(part: str) -> bool:
    return "," not in part or bool(
        _GROUPED.fullmatch(part) or re.fullmatch(r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+", part)
    )
