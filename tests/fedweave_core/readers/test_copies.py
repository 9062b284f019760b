"""The same rows or files on two sides of a given split."""

import numpy as np
import pytest

from fedweave_core.errors import DataError

NOTE = {"note": "text"}
LONG = "a sentence that nobody would write twice by chance: number"


def manifest(heading, **sides):
    rows = [f"{'ab'[n % 2]},{c},{side}\n" for side, own in sides.items() for n, c in enumerate(own)]
    return f"label,{heading},split\n" + "".join(rows)


def test_held_out_copies_are_dropped_and_named(read, caplog):
    notes = [f"{LONG} {n}" for n in range(30)]
    text = manifest(
        "note", train=notes[:20], val=notes[19:25], test=[*notes[24:], notes[0].upper()]
    )
    table = read(text, NOTE)
    assert [table.splits.count(side) for side in ("train", "val", "test")] == [20, 4, 6]
    assert table.dropped_copies == 3
    assert "line 22 repeats line 21, line 27 repeats line 28, line 34 repeats line 2" in caplog.text


@pytest.mark.parametrize("stem", [LONG, "note"])
def test_a_test_split_of_nothing_but_copies_stops(read, stem):
    notes = [f"{stem} {n}" for n in range(40)]
    with pytest.raises(DataError, match=r"every test row repeats.*line 42 repeats line 2"):
        read(manifest("note", train=notes, test=notes[:10]), NOTE)


def test_stock_phrases_are_legal(read):
    train = ["thanks", "ok", *[LONG] * 15, *(f"note {n}" for n in range(20))]
    table = read(manifest("note", train=train, test=["thanks", LONG, "new", "other"]), NOTE)
    assert (table.splits.count("test"), table.dropped_copies) == (4, 0)


def test_a_renamed_file_is_a_copy_and_one_that_differs_anywhere_is_not(read, tmp_path):
    for name, byte in {"0": 0, "1": 1, "2": 2, "renamed": 0, "3": 3, "4": 4}.items():
        (tmp_path / f"{name}.jpg").write_bytes(bytes(20_000) + bytes([byte]) + bytes(80_000))
    text = manifest(
        "photo,note",
        train=["0.jpg,a", "1.jpg,b"],
        val=["2.jpg,c"],
        test=["renamed.jpg,d", "3.jpg,e"],
    )
    assert read(text, NOTE | {"photo": "image"}).cells["note"] == ["a", "b", "c", "e"]


def test_only_the_windows_that_training_has_are_dropped_from_a_recording(read, tmp_path):
    np.save(tmp_path / "day.npy", np.arange(1000))
    (tmp_path / "ann.jpg").write_text("her picture")
    text = manifest(
        "wrist,photo,start,end",
        train=["day.npy,ann.jpg,0,200", "day.npy,ann.jpg,200,400"],
        val=["day.npy,ann.jpg,800,1000"],
        test=["day.npy,ann.jpg,300,600", "day.npy,ann.jpg,600,800"],
    )
    table = read(text, {"wrist": {"kind": "signal", "window": 100}, "photo": "image"})
    starts = [
        c[0, 0] for c, s in zip(table.cells["wrist"], table.splits, strict=True) if s == "test"
    ]
    assert (starts, table.dropped_copies) == ([400, 500, 600, 700], 1)


def test_a_recording_saved_twice_in_two_formats_trains_twice(read, tmp_path):
    for n in range(40):
        np.save(tmp_path / f"{n}.npy", steps := np.cos(np.arange(30.0)).round(2)[:, None] + n)
        np.savetxt(tmp_path / f"{n}.csv", steps)
    rows = "".join(f"{'ab'[n % 2]},{n}.{kind}\n" for kind in ("npy", "csv") for n in range(40))
    table = read("label,wrist\n" + rows, {"wrist": "signal"}, own_device=True)
    sides = {(row % 40, split) for row, split in zip(table.source_rows, table.splits, strict=True)}
    assert len(sides) == 40 and table.splits.count("train") > 70


def test_a_copy_on_another_device_never_tests_what_trained(read, tmp_path):
    for n in range(80):
        (tmp_path / f"{n}.jpg").write_text(f"picture {n % 40}")
    rows = "".join(f"{'ab'[n % 2]},{n}.jpg,d{n // 40}\n" for n in range(80))
    table = read("label,photo,device\n" + rows, {"photo": "image"})
    sides = {(row % 40, split) for row, split in zip(table.source_rows, table.splits, strict=True)}
    assert len(sides) == 40 and table.dropped_copies
