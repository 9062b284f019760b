import numpy as np
import pytest

from fedweave_core.protocol.messages.census import read_scale, write_scale
from fedweave_core.protocol.model_spec import MAX_CLASSES
from fedweave_core.protocol.name_table import MAX_NAME_BYTES, read_table, write_table


def table(*names):
    return write_table({name: np.array([len(name), 1]) for name in names}, 2)


def test_a_sum_of_tables_lists_the_union_of_names():
    long = "é" * (MAX_NAME_BYTES // 2)
    found = read_table(table("cat", "猫") + table("cat", long) + table())
    counts = {name: own.tolist() for name, own in found.items()}
    assert counts == {"cat": [6, 2], "猫": [1, 1], long: [len(long), 1]}


def test_it_holds_the_most_classes_and_refuses_far_more():
    names = [f"class {number}" for number in range(2 * MAX_CLASSES)]
    assert read_table(table(*names[:MAX_CLASSES])).keys() == set(names[:MAX_CLASSES])
    with pytest.raises(ValueError, match="cannot be told apart"):
        read_table(table(*names))


def test_a_false_table_is_refused():
    with pytest.raises(ValueError, match="cannot be told apart"):
        read_table(table("cat") + 1)


def test_scales_of_any_size_add_up_in_whole_numbers():
    values = np.array([1e-9, -3.25, 1e17])
    digits = write_scale([2.5], values, values**2)
    count, sums, squares = read_scale(3 * digits, 1)
    assert (digits == digits.round()).all() and np.abs(digits).max() < 2**32
    np.testing.assert_allclose([*count, *sums, *squares], [7.5, *3 * values, *3 * values**2], 1e-9)
