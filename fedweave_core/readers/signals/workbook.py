"""The table of numbers in an Excel or OpenDocument workbook."""

from pathlib import Path
from typing import Any

from fedweave_core.readers.sources.workbook import cell_text, open_worksheets

_ROWS_JUDGED = 400


def workbook_as_text(path: Path, name: str | None) -> str:
    """The worksheet `name`, or else the only one of numbers, with tabs between its cells."""
    with open_worksheets(path, name) as worksheets:
        filled = {own: sheet for own, sheet in worksheets.items() if sheet.height}
        found = [own for own, sheet in filled.items() if _holds_numbers(sheet)] or list(filled)[:1]
        if len(found) > 1:
            raise ValueError(f"has the sheets {', '.join(found):.200}. Name one as `sheet`")
        if not found:
            return ""
        sheet = filled[found[0]]
        rows = (row[sheet.start[1] :] for row in sheet.to_python(skip_empty_area=False))
        return "".join("\t".join(map(_plain, row)) + "\n" for row in rows)


def _holds_numbers(worksheet: Any) -> bool:
    cells = [cell for row in worksheet.to_python(nrows=_ROWS_JUDGED) for cell in row if cell != ""]
    return worksheet.height >= 10 and 2 * sum(not isinstance(c, str) for c in cells) > len(cells)


def _plain(cell: Any) -> str:
    return " ".join(cell.replace('"', "").split()) if isinstance(cell, str) else cell_text(cell)
