"""What the sections of a run's report share."""

import heapq
from typing import Any

MAX_ROWS = 20  # of a table; summary.json has them all
MAX_MAPPED_CLASSES = 128

# A `title`, and any of `note`, `chart`, `headings` with `rows`, `digits` and `wide`.
Section = dict[str, Any]
Summary = dict[str, Any]
Metrics = list[dict[str, Any]]


def weakest(title: str, headings: tuple[str, ...], rows: list[Any]) -> Section | None:
    """A table that is sorted by its last column, and cut to MAX_ROWS."""
    if not rows:
        return None
    shown = heapq.nsmallest(MAX_ROWS, rows, key=lambda row: 2 if row[-1] is None else row[-1])
    note = f"The weakest {MAX_ROWS} of {len(rows):,}." if len(rows) > MAX_ROWS else "Weakest first."
    return {"title": title, "note": note, "headings": headings, "rows": shown}
