import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedweave_core.errors import RunError
from server_app.sums.disclosures import Disclosures
from server_app.teams import group_by_set


@pytest.mark.parametrize(
    ("earlier", "ready", "allowed"),
    [
        ("abcd", "abcd", "abcd"),
        ("abcd", "abc", "ab"),
        ("abc", "ab", ""),
        ("abc", "abcd", "abc"),
        ("abc", "abcde", "abcde"),
        ("", "a", ""),
    ],
)
def test_no_total_differs_from_an_earlier_one_by_one_device(earlier, ready, allowed):
    disclosures = Disclosures(None)
    disclosures.record("val", frozenset(earlier))
    assert disclosures.allowed("val", frozenset(ready)) == set(allowed)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.frozensets(st.sampled_from("abcdefg")), min_size=1, max_size=8))
def test_no_mix_of_the_allowed_totals_is_one_device(attendances):
    disclosures, rows = Disclosures(None), []
    for ready in attendances:
        disclosures.record("val", allowed := disclosures.allowed("val", ready))
        assert allowed <= ready
        rows.append([name in allowed for name in "abcdefg"])
    rank = np.linalg.matrix_rank(rows)
    assert all(np.linalg.matrix_rank([*rows, alone]) > rank for alone in np.eye(7))


def test_it_outlasts_a_restart_and_a_damaged_file_is_not_taken_for_an_empty_one(tmp_path):
    first = Disclosures(tmp_path / "disclosures.json")
    first.record("train", frozenset("abc"))
    first.save()
    assert not Disclosures(first.path).allowed("train", frozenset("ab"))
    first.path.write_text("{")
    with pytest.raises(RunError, match="damaged"):
        Disclosures(first.path)


def test_a_device_with_a_set_of_its_own_joins_the_nearest_group():
    sets = {"1": {"a"}, "2": {"a"}, "3": {"b", "c"}, "4": {"b", "c"}, "5": {"b", "c", "d"}}
    assert group_by_set(sets, least=2) == [["1", "2"], ["3", "4", "5"]]
    assert len(group_by_set(sets, least=1)) == 3
