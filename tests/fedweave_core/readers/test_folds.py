from collections import Counter

import pytest

from fedweave_core.errors import SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.readers import read_samples
from fedweave_core.readers.splits.folds import assign_folds
from fedweave_core.simulation.partition import partition

NOTE = {"note": "text"}


def manifest(headings, cells, rows=120):
    lines = (f"{'abc'[n % 3]},note {n}{cells(n)}\n" for n in range(rows))
    return f"label,note{headings}\n" + "".join(lines)


def test_the_largest_unit_goes_first_to_the_lightest_fold():
    units = [name for name, size in zip("pqrst", [8, 5, 4, 3, 2], strict=True) for _ in range(size)]
    assert assign_folds(units, ["a"] * 22, 2) == {"p": 0, "q": 1, "r": 1, "s": 0, "t": 1}


def test_a_device_s_groups_go_to_different_folds():
    units, devices = list("ppppqqr"), {"p": "A", "q": "B", "r": "B"}
    assert assign_folds(units, ["a"] * 7, 2, devices) == {"p": 0, "q": 1, "r": 0}


@pytest.mark.parametrize(
    ("headings", "cells", "whole"),
    [
        ("", lambda n: "", "rows"),
        (",device", lambda n: f",d{n // 60}", "rows"),
        (",device", lambda n: f",d{n // 15}", "devices"),
        (",device,group", lambda n: f",d{n // 30},g{n // 15}", "groups"),
        (",split,group", lambda n: f",{['train', 'test'][n % 2]},g{n // 15}", "groups"),
    ],
)
def test_every_row_tests_once_in_balanced_folds(read, headings, cells, whole):
    tables = [read(manifest(headings, cells), NOTE, folds=4, fold=fold) for fold in range(4)]
    assert all(sides.count("test") == 1 for sides in zip(*(t.splits for t in tables), strict=True))
    for table in tables:
        counts = Counter(zip(table.splits, table.labels, strict=True))
        assert [counts["test", label] for label in "abc"] == [10, 10, 10]
        assert table.held_out["test"] == whole and "val" in table.splits
    assert set(read(manifest(headings, cells), NOTE, folds=4).splits) == {"train", "val"}


def test_too_few_groups_and_a_fold_out_of_range_are_refused(read):
    with pytest.raises(SettingsError, match="3 groups, too few for 4 folds"):
        read(manifest(",group", lambda n: f",g{n // 40}"), NOTE, folds=4, fold=0)
    with pytest.raises(SettingsError, match="counts from 0"):
        read(manifest("", lambda n: ""), NOTE, folds=4, fold=4)


def test_folds_that_could_only_score_zero_are_refused(read):
    with pytest.raises(SettingsError, match="each class has only one group"):
        read(manifest(",group", lambda n: f",g{n % 3}"), NOTE, folds=3)


def test_a_subject_that_tests_stays_a_device_and_owns_its_rows():
    settings = load_settings(None, {"folds": 5, "fold": 2})
    table = read_samples(settings)
    fleet = partition(table, settings)
    assert [fleet.names[owner] for owner in fleet.owners] == table.groups
    assert len(fleet.names) == 10 and table.held_out == {"test": "groups", "val": "groups"}
