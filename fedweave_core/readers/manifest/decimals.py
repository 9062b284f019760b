"""Which mark is the decimal one in a column: 1,023 beside 987 is no fraction."""

from collections.abc import Sequence

from fedweave_core.errors import DataError
from fedweave_core.modality import DecimalMark
from fedweave_core.readers.spelling import decimal_mark, likely_mark


def column_mark(
    cells: Sequence[str], separator: str, elsewhere: DecimalMark | None, column: str
) -> DecimalMark | None:
    """What the column proves, or else what holds `elsewhere`, or else what alone is likely."""
    text = "\n".join(cells)
    if "," not in text and (separator == "," or "." not in text):
        return "."
    if mark := decimal_mark(cells) or elsewhere:
        return mark
    mark, doubtful = likely_mark(cells, separator)
    if doubtful:
        raise DataError(
            f"{column} has {doubtful}, whose mark could be a decimal one or group thousands. "
            'Set the modality\'s `decimal` to "." or ",", or save the numbers without grouping.'
        )
    return mark
