import numpy as np
import pytest

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.readers import read_samples
from tests.workbooks import write_workbook

HEADINGS = ["id", "kind", "f10", "f2", "colour", "code", "weight"]


def wide(columns):
    return {"size": {"kind": "vector", "columns": columns}}


def cells(count=40):
    return [
        [n, "ab"[n % 2], n % 7 + 0.5, n * n % 11, "red", n % 2, 50 + n / 8] for n in range(count)
    ]


def text(rows, headings=HEADINGS, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [headings, *rows])


@pytest.mark.parametrize(
    ("columns", "named", "second"),
    [
        (["weight", "F2"], ["weight", "F2"], [50.125, 1]),
        ("f10..f2", ["f10", "f2"], [1.5, 1]),
        ("f*", ["f2", "f10"], [1, 1.5]),
        ("*", ["f2", "f10", "weight"], [1, 1.5, 50.125]),
        (["*", "code"], ["f2", "f10", "weight", "code"], [1, 1.5, 50.125, 1]),
    ],
)
def test_a_vector_names_its_columns(read, columns, named, second):
    table = read(text(cells()), wide(columns), label="kind")
    assert table.modalities["size"].columns == named
    assert (table.labels[1], table.cells["size"][1].tolist()) == ("b", second)


def test_all_columns_are_none_that_give_the_answer_away(read, log):
    read(text(cells(), ["n", *HEADINGS[1:]]), wide("*"), label="kind")
    assert (
        "'n' (an id, a counter or a clock), 'colour' (not numbers), 'code' (the label" in log.text
    )


@pytest.mark.parametrize("columns", ["*", "f2..weight"])
def test_the_label_is_no_feature_in_any_disguise(read, columns):
    headings = ["f2", "id", "kind", "kind_a", "b", "code", "weight"]
    rows = [[f2, n, kind, 1 - code, code, code, w] for n, kind, _, f2, _, code, w in cells()]
    rows[3][5] = ""
    table = read(text(rows, headings), wide(columns), label="kind")
    assert table.modalities["size"].columns == ["f2", "weight"]


def test_of_three_classes_one_hot_columns_are_left_out_and_telling_ones_stay(read):
    rows = [[own := "abc"[n % 3], own == "a", own == "b", n % 7] for n in range(60)]
    table = read(text(rows, ["label", "label_a", "milk", "f"]), wide("*"))
    assert table.modalities["size"].columns == ["f", "milk"]


def test_all_columns_include_one_that_is_spelled_nearly_as_a_taken_one(read):
    first = {"first": {"kind": "vector", "columns": ["x11"]}}
    rows = [row[1:4] + row[6:] for row in cells()]
    table = read(text(rows, ["label", "x11", "x1.1", "y"]), first | wide("*"))
    assert table.modalities["size"].columns == ["x1.1", "y"]


def test_empty_cells_are_gaps_and_never_zeros(read, log):
    rows = cells()
    rows[0][2], rows[1][2:4], rows[2][3] = "", ["NA", ""], "ERR"
    table = read(text(rows), wide(["f10", "f2"]) | {"colour": "text"}, label="kind")
    first, second, third, *_ = table.cells["size"]
    np.testing.assert_array_equal([first, third], [[np.nan, 0], [2.5, np.nan]])
    assert second is None and len(table) == 40
    assert "line 4: 'ERR' under 'f2' is no number" in log.text


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        (["f2", "colour"], DataError, r"'colour' holds more than numbers \(red\)"),
        (["f2", "wieght"], DataError, "no column 'wieght'. Did you mean 'weight'"),
        (["f2", "kind"], SettingsError, "is the answer"),
        ("f2..f10", SettingsError, "Swap them"),
        ("g*", DataError, r"no column 'g\*'"),
    ],
)
def test_columns_that_cannot_be_used_are_named(read, columns, error, message):
    with pytest.raises(error, match=message):
        read(text(cells()), wide(columns), label="kind")


def test_the_split_follows_the_numbers_and_not_their_spelling_order_or_choice(read):
    rows = cells(200)
    plain = read(text(rows), wide("*"), label="kind")
    turned = text([row[::-1] for row in rows], HEADINGS[::-1], ";").replace(".5;", ",50;")
    turned = turned.replace("red", "blue")
    assert read(turned, wide(["weight"]), label="kind").splits == plain.splits
    assert {"train", "val", "test"} == set(plain.splits)


def test_rows_with_the_same_numbers_stay_on_one_side(read):
    rows = cells(100)
    table = read(text(rows + [[100 + n, *row] for n, *row in rows]), wide("*"), label="kind")
    assert table.splits[:100] == table.splits[100:]


def read_book(path, **settings):
    given = {"data": path, "label": "kind", "modalities": wide("*"), **settings}
    return read_samples(load_settings(None, given))


def test_a_workbook_reads_as_its_csv_does(read, tmp_path):
    rows = [["", "Survey"], [], *(["", *row] for row in [HEADINGS, *cells(), ["Total", "", 140]])]
    book = read_book(write_workbook(tmp_path / "a.xlsx", {"Notes": [["by ann"]], "Data": rows}))
    plain = read(text(cells()), wide("*"), label="kind")
    assert (book.labels, book.splits) == (plain.labels, plain.splits)
    np.testing.assert_array_equal(book.cells["size"], plain.cells["size"])


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    rows = [["kind", "x"], *([{0: "a", 10: "b"}.get(n, ""), n / 3] for n in range(20))]
    merged = '<mergeCells><mergeCell ref="A2:A11"/><mergeCell ref="A12:A21"/></mergeCells>'
    book = write_workbook(tmp_path / "a.xlsx", {"Data": rows}, merged)
    assert read_book(book).labels == ["a"] * 10 + ["b"] * 10


def test_of_two_fitting_sheets_one_must_be_named(tmp_path):
    sheets = {"2023": [HEADINGS, *cells(30)], "2024": [HEADINGS, *cells()]}
    book = write_workbook(tmp_path / "a.xlsx", sheets)
    with pytest.raises(DataError, match=r"2023, 2024 fit equally well.*`sheet`"):
        read_book(book)
    assert len(read_book(book, sheet=2024)) == 40


def test_a_damaged_or_enormous_workbook_is_refused(tmp_path):
    (tmp_path / "cut.xlsx").write_bytes(b"PK\3\4 and no more")
    with pytest.raises(DataError, match="cannot be read as a workbook"):
        read_book(tmp_path / "cut.xlsx")
    far = {"Data": {1: HEADINGS, 1_048_576: [""] * 25 + [1]}}
    with pytest.raises(DataError, match="stray far cell"):
        read_book(write_workbook(tmp_path / "far.xlsx", far))


@pytest.mark.parametrize("modality", [{"kind": "vector", "columns": ["v"]}, "vector"])
@pytest.mark.parametrize(
    ("written", "numbers"),
    [
        ('label,v\na,"1,023"\nb,987\n', [1023, 987]),
        ('label,v\na,"1,023.5"\nb,"2,500"\n', [1023.5, 2500]),
        ("label;v\na;1 023,5\nb;2 500\n", [1023.5, 2500]),
        ("label,v\na,1.023\nb,987\n", [1.023, 987]),
        ("label;v\na;1,023\nb;0,5\n", [1.023, 0.5]),
        ("label;v\na;1.023\nb;1.023,5\n", [1023, 1023.5]),
        ("label;v\na;1,023\nb;2.5\n", [1023, 2.5]),
        ("label;v\na;1,023\nb;987\n", None),
        ("label;v\na;1.023\nb;987\n", None),
    ],
)
def test_a_columns_decimal_mark_is_decided_once(read, modality, written, numbers):
    if numbers is None:
        with pytest.raises(DataError, match=r"could be a decimal one.*`decimal`"):
            read(written, {"v": modality}, own_device=True)
        modality = {"kind": "vector"} if modality == "vector" else modality
        modality, numbers = modality | {"decimal": "." if "," in written else ","}, [1023, 987]
    cells = read(written, {"v": modality}, own_device=True).cells["v"]
    np.testing.assert_allclose(np.ravel(cells), numbers)


def test_the_other_columns_and_the_other_numbers_of_a_vector_tell_the_mark(read):
    table = read("label;v;w\na;1.023;0,5\nb;987;1,5\n", wide("v"), own_device=True)
    assert np.ravel(table.cells["size"]).tolist() == [1023, 987]
    table = read('label,v\na,"1,023 2.5"\nb,987 3\n', {"v": "vector"}, own_device=True)
    assert np.ravel(table.cells["v"]).tolist() == [1023, 2.5, 987, 3]
