import pytest

from fedweave_core.errors import DataError
from fedweave_core.readers.names import class_key

NOTE = {"note": "text"}


def rows(*labels, each=10):
    lines = [f"note {n} {m},{label}\n" for m, label in enumerate(labels) for n in range(each)]
    return "note,label\n" + "".join(lines)


@pytest.mark.parametrize(
    "spellings",
    [
        [
            "sit down",
            "sit_down",
            "Sit-Down",
            "SitDown",
            "sit  down.",
            "'sit down'",
            "sit\u200b down",
        ],
        ["class 1", "class_1", "Class1"],
        [">50K", ">50K."],
        ["1", "1.0", "1,00"],
        ["-1", "\u22121"],
    ],
)
def test_the_spellings_of_a_class_are_one(spellings):
    assert len(set(map(class_key(), spellings))) == 1


def test_classes_that_differ_by_a_sign_stay_apart():
    names = "A A+ A- C C++ C# -1 1 +1 1.5 15 1-5 1_5 <5 >5 5 . , _ ... a-b ab t-1 t1 .5 0-9 09"
    assert len(set(map(class_key(), names.split()))) == len(names.split())


def test_stray_spellings_join_the_most_common_one_and_are_named(read, log):
    table = read(rows("sit down", "walking") + "x,sit_down\ny,walking.\n", NOTE)
    assert set(table.labels) == {"sit down", "walking"} and len(table) == 22
    assert "'sit_down' as 'sit down', 'walking.' as 'walking'" in log.text


@pytest.mark.parametrize(
    "settings", [{"classes": ["sit down", "sit_down", "walk"]}, {"split-version": 1}]
)
def test_listed_classes_and_a_first_split_keep_both_spellings(read, settings):
    table = read(rows("sit down", "sit_down", "walk"), NOTE, **settings)
    assert set(table.labels) == {"sit down", "sit_down", "walk"}


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("20,Total\n", "sums up"),
        ("Grand total:,\n", "sums up"),
        ("Sum,20\n", "sums up"),
        ("note 20,walk", "half written"),
        ("note 2", "half written"),
        ("note 20,\0\0\0", "half written"),
    ],
)
def test_totals_and_a_half_written_line_are_left_out_by_line(read, log, ending, reason):
    table = read(rows("sitting", "walking") + ending, NOTE)
    assert len(table) == 20 and set(table.labels) == {"sitting", "walking"}
    assert "line 22 is left out" in log.text and reason in log.text


def test_a_class_called_average_and_a_whole_last_line_stay(read):
    assert len(read(rows("good", "average").rstrip(), NOTE)) == 20


@pytest.mark.parametrize(
    ("label", "message"),
    [("walkng", "misspelling of 'walking'"), ("#N/A", "for a label"), ("?", "for a label")],
)
def test_a_label_that_is_no_class_stops_the_run_unless_it_is_listed(read, label, message):
    text = rows("sitting", "walking") + f"x,{label}\n"
    with pytest.raises(DataError, match=f"line 22.*{message}"):
        read(text, NOTE)
    assert label in read(text, NOTE, classes=["sitting", "walking", label]).labels


@pytest.mark.parametrize("pair", [("level 1", "level 2"), ("type a", "type b"), ("cat", "car")])
def test_a_rare_class_may_be_named_nearly_as_another(read, log, pair):
    assert len(set(read(rows(pair[0], "other") + f"x,{pair[1]}\n", NOTE).labels)) == 3
    assert f"only one row has the label '{pair[1]}' (line 22)" in log.text


@pytest.mark.parametrize("pattern", ["{}.25", "{}", "id{}"])
def test_measurements_and_ids_are_no_classes(read, pattern):
    with pytest.raises(DataError, match=r"1,080 different labels.*fedweave classifies"):
        read(rows(*map(pattern.format, range(1080)), each=1), NOTE)


def test_many_numbered_classes_with_enough_rows_are_classes(read):
    assert len(set(read(rows(*(f"{8 + n / 5:.1f}" for n in range(40))), NOTE).labels)) == 40


@pytest.mark.parametrize(
    "labels",
    [list(range(100)) * 4, list(range(500, 900, 10)) * 30 + list(range(60)) * 3],
    ids=["few of each", "a long tail"],
)
def test_numbered_classes_may_be_rare(read, labels):
    assert len(read(rows(*labels, each=1), NOTE)) == len(labels)
