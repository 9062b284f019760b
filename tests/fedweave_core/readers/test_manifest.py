import numpy as np
import pandas as pd
import pytest

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.modality import Modality
from fedweave_core.readers import read_unlabelled
from fedweave_core.readers.manifest import sheet
from fedweave_core.readers.sources import csv_file
from fedweave_core.samples import MediaFile, Unreadable

NOTE = {"note": "text"}
CLEAN = (
    'label,note,split\ncat,"purrs, softly",train\ndog,barks,train\ncat,naps,val\ndog,digs,test\n'
)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Pets of 2024,,\n\n" + CLEAN + ",,\n\n",
        "sep=;\nLabel;Note ;SPLIT;\ncat;purrs, softly;Train;\ndog;barks;training;\n"
        "cat;naps;Validation;\ndog;digs;TEST;\n",
        "split\tnote\tlabel\ntrain\tpurrs, softly\tcat\ntrain\tbarks\tdog\n"
        "split\tnote\tlabel\nval\tnaps\tCat \ntest\tdigs\t DOG\n",
    ],
)
def test_a_manifest_reads_alike_however_it_is_saved(read, text):
    table = read(text, NOTE)
    assert table.cells["note"] == ["purrs, softly", "barks", "naps", "digs"]
    assert table.labels == ["cat", "dog", "cat", "dog"]
    assert table.splits == ["train", "train", "val", "test"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("note", "notes"), "no column 'note'. Did you mean 'notes'"),
        (CLEAN.replace("label", "lable"), "no column 'label'. Did you mean 'lable'"),
        (CLEAN.replace('"', ""), "line 2 has more cells"),
        (CLEAN.replace('softly"', "softly"), "line 2 cannot be read as CSV"),
        (CLEAN.replace("dog,barks", ",barks"), "line 3 has no label"),
        (CLEAN.replace("test", "tset"), "line 5: the split is 'tset'"),
        (CLEAN.replace("naps", "café").encode("cp1252"), "line 4 is not UTF-8"),
        (CLEAN.replace("split", "note"), "2 columns 'note'"),
        (CLEAN.replace("dog", "cat"), "Every label"),
        ("label,note\n", "has no rows"),
        ("", "has no rows"),
        ("label,note\na,x\nb,y\n", "too small"),
        ("label,note,device\na,x,pi\nb,y,\n", "line 3 names no device"),
        ("label,note,group,split\na,x,ann,train\nb,y,Ann,test\n", "in both train and test"),
    ],
)
def test_a_bad_manifest_is_named_with_its_line(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text, NOTE)


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_ROWS", "over 3 rows"), ("MAX_BYTES", "Move long cells")]
)
def test_too_large_a_manifest_is_refused(read, monkeypatch, limit, message):
    monkeypatch.setattr(sheet if limit == "MAX_ROWS" else csv_file, limit, 3)
    with pytest.raises(DataError, match=message):
        read(CLEAN, NOTE)


def test_the_label_cannot_be_a_modality(read):
    with pytest.raises(SettingsError, match="is the answer"):
        read(CLEAN, {"Label": "text"})


def test_labels_take_the_spelling_of_the_classes_setting(read):
    assert read(CLEAN, NOTE, classes=["Cat", "Dog"]).labels == ["Cat", "Dog", "Cat", "Dog"]


def test_text_that_looks_like_a_null_is_text(read):
    table = read("label,note\nNA,null\nNone,N/A\n", NOTE, own_device=True)
    assert (table.labels, table.cells["note"]) == (["NA", "None"], ["null", "N/A"])


def test_only_a_real_device_may_lack_a_column(read):
    modalities = NOTE | {"photo": "image"}
    assert read(CLEAN, modalities, own_device=True).cells["photo"] == [None] * 4
    with pytest.raises(DataError, match="no column 'photo'"):
        read(CLEAN, modalities)


@pytest.mark.parametrize(
    "cell", ["Photos/a.jpg", r"Photos\a.jpg", r".\photos\A.JPG", r"C:\Users\Ann\Photos\a.jpg"]
)
def test_paths_written_on_windows_are_found(read, tmp_path, cell):
    (tmp_path / "Photos").mkdir()
    (tmp_path / "Photos" / "a.jpg").touch()
    table = read(f"label,photo\na,{cell}\n", {"photo": "image"}, own_device=True)
    assert table.cells["photo"] == [MediaFile(tmp_path / "Photos" / "a.jpg")]


@pytest.mark.parametrize(
    ("modalities", "names"),
    [
        ({"clip": "video"}, ["clip", "clip_sound"]),
        ({"clip": {"kind": "video", "sound": False}}, ["clip"]),
        ({"clip": "video", "voice": {"kind": "audio", "column": "clip"}}, ["clip", "voice"]),
    ],
)
def test_a_video_brings_its_sound(read, tmp_path, modalities, names):
    table = read("label,clip\na,a.mp4\n", modalities, own_device=True)
    assert table.cells == {name: [MediaFile(tmp_path / "a.mp4")] for name in names}


@pytest.mark.parametrize(
    "cell",
    ['"[1.5, -2]"', "1.5 -2", "1.5;-2", '"1,5;-2"', '"1,5 -2"', "v.npy", "row.csv", "col.csv"],
)
def test_a_vector_is_numbers_or_a_file(read, tmp_path, cell):
    np.save(tmp_path / "v.npy", [[1.5, -2]])
    (tmp_path / "row.csv").write_text("1.5,-2\n")
    (tmp_path / "col.csv").write_text("value\n1,5\n-2\n")
    table = read(f"label,v\na,{cell}\n", {"v": "vector"}, own_device=True)
    assert table.cells["v"][0].tolist() == [1.5, -2]


def test_a_bad_vector_is_unreadable_and_the_rest_stand(read, tmp_path):
    class Tripwire:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.save(tmp_path / "pickled.npy", np.array([Tripwire()]), allow_pickle=True)
    cells = ["1 2", "3 4", "1 2 3", "one two", "1 nan", "1 1e60", "gone.npy", "pickled.npy"]
    text = "label,v\n" + "".join(f"a,{cell}\n" for cell in cells)
    vectors = read(text, {"v": "vector"}, own_device=True).cells["v"]
    assert [isinstance(v, Unreadable) for v in vectors] == [False] * 2 + [True] * 6
    assert "line 4: 3 numbers" in vectors[2].reason
    assert "gone.npy" in vectors[6].reason
    assert not (tmp_path / "unpickled").exists()


def test_prediction_takes_any_subset_and_python_values():
    modalities = {
        "note": Modality(kind="text"),
        "photo": Modality(kind="image"),
        "wrist": Modality(kind="signal", channels=["x", "y"], window=2),
    }
    rows = [
        {"id": 7, "wrist": pd.DataFrame({"Y": [5, 6, 7, 8], "X": [1, 2, 3, 4]})},
        {"note": "hello", "wrist": float("nan")},
        {"wrist": np.ones((2, 3))},
        {},
    ]
    table = read_unlabelled(rows, modalities)
    assert table.source_rows == [0, 0, 1, 2, 3]
    assert table.cells["wrist"][1].tolist() == [[3, 7], [4, 8]]
    assert "not x, y" in table.cells["wrist"][3].reason
    assert table.cells["note"] == [None, None, "hello", None, None]


def test_prediction_needs_one_known_column(tmp_path):
    (tmp_path / "new.csv").write_text("text\nhello\n")
    with pytest.raises(DataError, match="none of the columns note"):
        read_unlabelled(tmp_path / "new.csv", {"note": Modality(kind="text")})
