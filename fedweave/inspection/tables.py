"""Plain tables for the terminal."""

from collections.abc import Iterable, Sequence

from rich.table import Table


def text_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=None, title=" ", pad_edge=False)
    for heading in headings:
        is_text = heading in (headings[0], "holds", "unit")
        table.add_column(heading, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    return table
