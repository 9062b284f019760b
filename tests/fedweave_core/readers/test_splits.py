from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedweave_core.errors import DataError
from fedweave_core.readers.splits.by_hash import split_by_hash
from fedweave_core.readers.splits.for_dataset import split_table
from fedweave_core.samples import SampleTable
from fedweave_core.settings import Settings

NOTE = {"note": "text"}
SIDES = {"train", "val", "test"}


def notes(numbers, extra=lambda n: ""):
    return "".join(f"{'ab'[n % 2]},note {n}{extra(n)}\n" for n in numbers)


def sides_by(keys, splits):
    sides = defaultdict(set)
    for key, split in zip(keys, splits, strict=True):
        sides[key].add(split)
    return sides


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(3, 40), min_size=1, max_size=6))
def test_a_class_of_three_samples_reaches_every_side(sizes):
    labels = [str(label) for label, size in enumerate(sizes) for _ in range(size)]
    splits = split_by_hash([str(n) for n in range(len(labels))], labels)
    assert all(sides == SIDES for sides in sides_by(labels, splits).values())


def test_order_seed_and_new_rows_move_no_sample(read):
    first = read("label,note\n" + notes(range(1000)), NOTE)
    second = read("label,note\n" + notes(reversed(range(1500))), NOTE, seed=5)
    assert second.splits[::-1][:1000] == first.splits
    assert 150 < Counter(first.splits)["test"] < 250


def test_copies_of_a_file_stay_together(read, tmp_path):
    rows = []
    for n in range(120):
        (tmp_path / f"{n}.jpg").write_text(f"picture {n % 40}")
        rows.append(f"{'ab'[n % 2]},{n}.jpg,caption {n}\n")
    table = read("label,photo,note\n" + "".join(rows), NOTE | {"photo": "image"})
    sides = sides_by([n % 40 for n in range(120)], table.splits)
    assert {len(side) for side in sides.values()} == {1}
    assert set(table.splits) == SIDES


def test_a_text_retyped_in_another_case_and_spacing_is_a_copy(read):
    text = notes(range(60))
    splits = read("label,note\n" + text + text.replace("note ", "NOTE  "), NOTE).splits
    assert splits[:60] == splits[60:]


def test_groups_that_share_a_row_stay_together(read):
    text = notes(range(60), lambda n: f",first {n}") + notes(range(60), lambda n: f",second {n}")
    splits = read("label,note,group\n" + text, NOTE).splits
    assert splits[:60] == splits[60:]


def test_a_reader_s_groups_stay_whole_when_validation_is_carved():
    groups = [str(n // 10) for n in range(100)]
    table = SampleTable({}, {}, ["a", "b"] * 50, ["train"] * 100, groups=groups)
    table = split_table(table, Settings(), None)
    assert {len(sides) for sides in sides_by(groups, table.splits).values()} == {1}
    assert "val" in table.splits


@pytest.mark.parametrize("count", [3, 4, 10])
def test_a_group_stays_on_one_side(read, count):
    table = read("label,note,group\n" + notes(range(120), lambda n: f",g{n // 2 % count}"), NOTE)
    assert {len(sides) for sides in sides_by(table.groups, table.splits).values()} == {1}
    assert set(table.splits) == SIDES


def test_of_two_groups_one_is_the_test_and_one_alone_is_refused(read):
    table = read("label,note,group\n" + notes(range(60), lambda n: f",g{n // 30}"), NOTE)
    sides = sides_by(table.groups, table.splits).values()
    assert sorted(map(sorted, sides)) == [["test"], ["train", "val"]]
    with pytest.raises(DataError, match="three groups"):
        read("label,note,group\n" + notes(range(60), lambda n: ",ann"), NOTE)


def test_validation_is_carved_from_training_and_the_test_is_kept(read):
    text = notes(range(100), lambda n: ",test" if n < 10 else ",train")
    splits = read("label,note,split\n" + text, NOTE).splits
    assert set(splits[:10]) == {"test"} and set(splits[10:]) == {"train", "val"}


@pytest.mark.parametrize("recordings", [2, 4, 12])
def test_windows_never_overlap_across_sides(read, tmp_path, recordings):
    for n in range(recordings):
        np.save(tmp_path / f"{n}.npy", np.arange(400) + 1000 * n)
    text = "label,wrist\n" + "".join(f"{'ab'[n % 2]},{n}.npy\n" for n in range(recordings))
    table = read(text, {"wrist": {"kind": "signal", "window": 20, "stride": 5}})
    steps = np.concatenate(table.cells["wrist"]).ravel().tolist()
    assert {len(s) for s in sides_by(steps, np.repeat(table.splits, 20)).values()} == {1}
    assert list(sides_by(table.labels, table.splits).values()) == [SIDES, SIDES]
    if recordings == 12:
        assert {len(s) for s in sides_by(table.source_rows, table.splits).values()} == {1}


@pytest.mark.parametrize("labels", ["ab" * 19, "a" * 19 + "b" * 19], ids=["mixed", "in turn"])
def test_one_log_with_labelled_stretches_is_split_in_time(read, tmp_path, labels):
    np.save(tmp_path / "day.npy", np.arange(2000))
    rows = "".join(f"{labels[n]},day.npy,{50 * n},{50 * n + 60}\n" for n in range(38))
    table = read("label,wrist,start,end\n" + rows, {"wrist": "signal"})
    steps = np.concatenate(table.cells["wrist"]).ravel().tolist()
    assert {len(s) for s in sides_by(steps, np.repeat(table.splits, 60)).values()} == {1}
    assert list(sides_by(table.labels, table.splits).values()) == [SIDES, SIDES]


def test_a_real_device_with_two_recordings_a_class_validates_on_one_of_them(read, tmp_path):
    for n in range(5):
        np.save(tmp_path / f"{n}.npy", np.arange(400) + 1000 * n)
    rows = "".join(f"{'ab'[n % 2]},{n}.npy,{'train' if n < 4 else 'test'}\n" for n in range(5))
    wrist = {"kind": "signal", "window": 20, "stride": 10}
    table = read("label,wrist,split\n" + rows, {"wrist": wrist}, own_device=True)
    assert (table.splits.count("train"), table.splits.count("val")) == (2 * 39, 2 * 39)
    assert {len(sides) for sides in sides_by(table.source_rows, table.splits).values()} == {1}


def sides_of_rows(table):
    return dict(zip(table.source_rows, table.splits, strict=True))


@pytest.mark.parametrize("extra", ["", "device", "group", "device,group"])
def test_the_modalities_chosen_move_no_row(read, tmp_path, extra):
    rows = []
    for n in range(200):
        (tmp_path / f"{n}.jpg").write_text(f"picture {n % 190}")
        names = {"": "", "device": f"d{n // 50}", "group": f"g{n // 25}"}
        cells = ["ab"[n % 2], f"{n}.jpg" * (n % 7 > 0), f"note {n}" * (n % 7 != 1)]
        rows.append(",".join(cells + [names[name] for name in extra.split(",")]) + "\n")
    text = f"label,photo,note,{extra}\n" + "".join(rows)
    both = sides_of_rows(read(text, NOTE | {"photo": "image"}))
    for modalities in (NOTE, {"photo": "image"}):
        alone = sides_of_rows(read(text, modalities))
        assert len(alone) > 160 and alone.items() <= both.items()


def test_growing_recordings_and_another_folder_move_no_row(read, tmp_path):
    def sides(folder, steps):
        paths = [tmp_path / folder / f"day {n // 2}" / f"{'ab'[n % 2]}.npy" for n in range(40)]
        for n, path in enumerate(paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, np.arange(steps(n)) + 1000 * n)
        text = "label,wrist\n" + "".join(f"{path.stem},{path}\n" for path in paths)
        return sides_of_rows(read(text, {"wrist": {"kind": "signal", "window": 20}}))

    before = sides("here", lambda n: 100)
    assert set(before.values()) == SIDES and sides("there/deeper", lambda n: 100 + 9 * n) == before


def test_row_numbers_neither_move_rows_nor_part_copies(read):
    def sides(numbers):
        rows = "".join(f"r{row},{'ab'[n % 2]},note {n}\n" for row, n in enumerate(numbers))
        return sides_by(numbers, read("id,label,note\n" + rows, NOTE).splits)

    assert sides([*range(60), *range(60)]) == sides(range(59, -1, -1))


def test_a_placeholder_picture_ties_no_rows_together(read, tmp_path):
    (tmp_path / "none.jpg").write_text("no picture")
    text = "label,note,photo\n" + notes(range(100), lambda n: ",none.jpg")
    assert 12 <= read(text, NOTE | {"photo": "image"}).splits.count("test") <= 28
