import pytest

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.readers import read_samples
from fedweave_core.readers.sources.stamp import data_stamp


@pytest.fixture
def folder(tmp_path):
    """Write `count` files for each pattern, and read the folder."""

    def read(*patterns, count=10, own_device=False, **settings):
        for number, pattern in enumerate(patterns):
            for n in range(count):
                path = tmp_path / pattern.format(n)
                path.parent.mkdir(parents=True, exist_ok=True)
                numbers = "x,y\n" + "".join(
                    f"{s * n % 5}.5,{s * s % 7 + number}\n" for s in range(30)
                )
                path.write_text(numbers + f"{n},0\n" if ".csv" in pattern else f"words {path}")
        return read_samples(
            load_settings(None, {"data": tmp_path, **settings}), own_device=own_device
        )

    return read


def test_each_folder_is_a_class_and_strays_are_named(folder, log):
    junk = ["cat/.DS_Store", "cat/Thumbs.db", "__MACOSX/cat/._{}.jpg", "cat/._{}.jpg"]
    table = folder("cat/{}.jpg", "dog/{}.PNG", "dog/0.jpg", "dog/notes.docx", "cover.jpg", *junk)
    assert table.labels == ["cat"] * 10 + ["dog"] * 11
    assert list(table.modalities) == ["image"] and set(table.splits) == {"train", "val", "test"}
    assert "dog/notes.docx" in log.text and "in no class: cover.jpg" in log.text
    assert not any(name in log.text for name in ("DS_Store", "Thumbs", "MACOSX"))


@pytest.mark.parametrize(
    "layout",
    ["{side}/{label}", "{label}/{side}", "pets/{side}/{label}", "seg_{side}/seg_{side}/{label}"],
)
def test_folders_may_give_the_split(folder, layout):
    sides, labels = ("train", "test"), ("cat", "dog")
    table = folder(*(layout.format(side=s, label=c) + "/{}.jpg" for s in sides for c in labels))
    assert table.carved == {"val"}
    for cell, label, split in zip(table.cells["image"], table.labels, table.splits, strict=True):
        assert label in cell.path.parts[-3:] and (split == "test") == any(
            part in ("test", "seg_test") for part in cell.path.parts
        )


def test_a_train_among_vehicles_is_a_class(folder):
    assert set(folder("train/{}.jpg", "bus/{}.jpg").labels) == {"train", "bus"}


@pytest.mark.parametrize(
    "layout", ["{label}/{sensor}/{{}}", "{sensor}/{label}/{{}}", "{label}/take {{}}_{sensor}"]
)
def test_the_files_of_one_stem_are_one_sample(folder, layout):
    patterns = [
        layout.format(label=label, sensor=sensor) + ".csv"
        for label in ("sit", "walk")
        for sensor in ("left_acc", "gyro")
    ]
    table = folder(*patterns, modalities={"left acc": "signal", "gyro": "signal"})
    assert table.labels == ["sit"] * 10 + ["walk"] * 10
    firsts = zip(table.cells["left acc"], table.cells["gyro"], strict=True)
    assert {(acc[0, 1], gyro[0, 1]) for acc, gyro in firsts} == {(0, 1), (2, 3)}


def test_files_of_several_kinds_need_no_names(folder, tmp_path):
    table = folder("cat/{}.jpg", "cat/{}.txt", "dog/{}.jpg")
    assert table.cells["text"][0] == f"words {tmp_path}/cat/0.txt"
    assert len(table) == 20 and table.cells["text"][10] is None


def test_a_further_folder_is_a_group_once_the_classes_are_clear(folder):
    patterns = [f"{who}/{label}/{{}}.jpg" for who in "abcdef" for label in ("sit", "walk")]
    with pytest.raises(DataError, match=r"could be a, b, c, d, ..., or .* sit, walk.*`classes`"):
        folder(*patterns)
    table = folder(classes=["sit", "walk"])
    assert len(set(zip(table.groups, table.splits, strict=True))) == 6
    assert table.held_out["test"] == "groups"


@pytest.mark.parametrize(
    ("patterns", "settings", "message"),
    [
        (["{}.jpg"], {}, "no image file in a class's folder"),
        (["pictures/{}.jpg", "sounds/{}.wav"], {}, "seem to be sensors"),
        (["a/{}.jpg", "test/a/{}.jpg", "test/b/{}.jpg"], {}, "in a folder `train`"),
        (["a/{}.docx"], {}, "holds no picture"),
        (["a/{}.jpg", "a/{}.csv"], {}, "Name those to learn from"),
        (["a/{}.csv"], {"modalities": {"acc": "signal", "gyro": "signal"}}, "acc or gyro"),
    ],
)
def test_a_folder_that_is_not_plain_says_what_to_do(folder, patterns, settings, message):
    with pytest.raises((DataError, SettingsError), match=message):
        folder(*patterns, **settings)


def test_a_folder_with_a_manifest_is_not_read_by_its_folders(folder, tmp_path):
    (tmp_path / "samples.csv").write_text("label,photo\ncat,monday/0.jpg\n")
    with pytest.raises(DataError, match=r"Name .*samples.csv as the data"):
        folder("monday/{}.jpg", "friday/{}.jpg", modalities={"photo": "image"})


def test_on_a_device_a_lone_folder_may_be_its_only_class(folder):
    with pytest.raises(DataError, match="could be cat, or the folders in them: ann, bob"):
        folder("cat/ann/{}.jpg", "cat/bob/{}.jpg", own_device=True)
    assert set(folder(own_device=True, classes=["cat", "dog"]).labels) == {"cat"}


def test_a_link_in_a_circle_and_too_many_files_end_the_search(folder, tmp_path, monkeypatch):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat" / "up").symlink_to(tmp_path)
    assert len(folder("cat/{}.jpg", "dog/{}.jpg")) == 20
    monkeypatch.setattr("fedweave_core.readers.sources.files.MAX_ROWS", 19)
    with pytest.raises(DataError, match="over 19 files"):
        folder()


def test_the_stamp_changes_with_any_file_but_junk(folder, tmp_path):
    folder("cat/deep/{}.jpg", "dog/deep/{}.jpg")
    before = data_stamp(tmp_path)
    (tmp_path / "cat" / ".DS_Store").touch()
    assert data_stamp(tmp_path) == before
    (tmp_path / "cat" / "deep" / "0.jpg").write_text("another")
    assert data_stamp(tmp_path) != before


@pytest.mark.parametrize(
    ("above", "classes"),
    [
        (["train", "test"], ["bus", "train", "test tube"]),
        (["train", "test"], ["bullet train", "steam train"]),
        (["train", "eval"], ["cat", "dog"]),
        (["things"], ["bus", "train", "test_tube"]),
    ],
)
def test_a_class_may_be_named_like_a_side(folder, above, classes):
    table = folder(*(f"{top}/{label}/{{}}.jpg" for top in above for label in classes))
    assert sorted(table.labels) == sorted(classes * 10 * len(above))
    assert table.carved != {"val", "test"} or above == ["things"]


def test_the_sides_of_a_split_are_never_the_classes(folder):
    with pytest.raises(DataError, match="test, train are the sides of a split"):
        folder("train/cat.{}.jpg", "train/dog.{}.jpg", "test/{}.jpg")


def test_a_side_without_any_class_of_training_is_unlabelled(folder, log):
    table = folder("train/cat/{}.jpg", "train/dog/{}.jpg", "test/unknown/{}.jpg")
    assert set(table.labels) == {"cat", "dog"} and "test" in table.splits
    assert "in no class: test/unknown/0.jpg" in log.text


def test_a_folder_is_a_class_whatever_its_name(folder):
    names = ["null", *map(str, range(100, 400, 10))]
    assert set(folder(*(name + "/{}.jpg" for name in names), count=4).labels) == set(names)
