import pytest

from fedweave_core.errors import DataError
from fedweave_core.unreadable import describe_unreadable, require_mostly_readable


def test_over_half_of_the_filled_cells_must_fail_to_stop_a_job():
    cells = ["text"] * 4 + [None] * 9
    require_mostly_readable("note", cells, ["bad"] * 2)
    with pytest.raises(DataError, match="3 of 4 cells of 'note'"):
        require_mostly_readable("note", cells, ["bad"] * 3)


def test_a_report_lists_a_few_distinct_reasons():
    report = describe_unreadable("note", ["text"] * 20, list("aabcdefg"))
    assert report.split("\n  ")[1:] == [*"abcde", "and 2 more"]
