"""Stray bytes, ambiguous numbers and misleading clocks."""

import numpy as np
import pytest

from fedweave_core.errors import DataError
from fedweave_core.readers.signals.numbers import read_numbers


def lines(count):
    return ["time,x,y\n"] + [f"{100 + n / 50:.2f},{n % 7}.25,{n % 5}.50\n" for n in range(count)]


@pytest.mark.parametrize("count", [50, 3000])
@pytest.mark.parametrize(
    ("line", "loss"),
    [
        ("100.20,ERR,0.50\n", "line 12: 'ERR' is no number, so the cell"),
        ("100.20,3.2\0\0\0\0100.22,4.25,1.50\n", "line 12: more cells"),
        ("25,0.50\n", "line 12: fewer cells"),
        ('100.20,"3.25,0.50\n', "line 12: fewer cells"),
        ("I2C error, retrying, wait\n", "line 12: no numbers"),
        ("0.20,3.25,0.50\n", "line 12: its time is far from the others'"),
        ("1\xff0.20,3.25,0.50\n", "line 12: '1\ufffd0.20' is no number"),
        ("\0" * 512 + "100.20,3.25,0.50;\n\ntime,x,y\n# noted\n", None),
    ],
)
def test_one_bad_line_costs_no_other(learn, caplog, count, line, loss):
    whole = lines(count)
    track = learn("".join([*whole[:11], line, *whole[12:]]).encode("latin-1"))[1]
    clean = learn("".join(whole))[1].steps
    np.testing.assert_array_equal(np.delete(track.steps, 10, 0), np.delete(clean, 10, 0))
    assert track.steps[10, 0] == pytest.approx(3.25)
    assert len(track.losses) == bool(loss) and (loss or "") in caplog.text


@pytest.mark.parametrize(
    ("end", "rows"),
    [
        ("101.00,1.25,0.5", 50),
        ("101.00,1.25,0.50", 51),
        ("101.00,1.25,0\0\0", 50),
        ("101.00,1.25,", 50),
        ("101.00,1.25,-", 50),
    ],
)
def test_a_last_number_that_was_cut_short_is_left_out(learn, end, rows):
    track = learn("".join(lines(50)) + end)[1]
    assert len(track.steps) == rows and ("line 52" in "".join(track.losses)) == (rows == 50)


@pytest.mark.parametrize("header", ["time,y,x", "time,x (mg),y (mg)", "time,gx,gy"])
def test_rows_under_another_header_are_not_joined_on(learn, header):
    text = lines(100)
    track = learn("".join([*text[:51], f"{header}\n", *text[51:]]))[1]
    assert "line 52 heads another table" in track.reason


def test_totals_in_any_language_are_left_out(learn):
    track = learn("".join(lines(50)) + "\nMittelwert,3.25,2.50\nSumme,162.5,125\n")[1]
    assert len(track.steps) == 50 and "lines 53, 54: totals" in track.losses[0]


def test_numbers_in_a_form_that_is_not_read_are_not_filled_in(learn):
    track = learn("".join(lines(50)).replace(",3.25", ",(3.25)"))[1]
    assert "line 5: '(3.25)' is no number, nor are 6 more in column 2 'x'" in track.reason


def test_room_that_a_logger_reserved_is_no_loss(learn):
    track = learn("".join(lines(50)) + "\0" * 2**22)[1]
    assert (len(track.steps), track.losses) == (50, ())


def test_line_numbers_hold_across_blocks(learn, monkeypatch):
    monkeypatch.setattr("fedweave_core.readers.signals.numbers._CHARACTERS_AT_ONCE", 20_000)
    text = lines(5000)
    text[4321] = "\n\noops\n"
    track = learn("".join(text))[1]
    assert len(track.steps) == 5000 and "line 4324: fewer" in track.losses[0]


def test_a_channel_that_is_blank_in_one_file_is_named(learn):
    good = "".join(lines(300))
    dying = "".join(lines(100) + [line[:-5] + "\n" for line in lines(300)[101:]])
    dead = "".join(lines(0) + [line[:-5] + "\n" for line in lines(300)[1:]])
    *_, partly, wholly = learn(good, good, good, dying, dead)
    assert "column 3 'y' is blank for too long to fill in, so 200 of 300 steps" in partly.losses[0]
    assert "column 3 'y' holds no numbers" in wholly.reason


@pytest.mark.parametrize("repeats", [6, 600])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (['"1,023",5', "987,6"], [1023, 987]),
        (["163.625,5", "200,6"], [163.625, 200]),
        (['"1,023.5",5', "987.25,6"], [1023.5, 987.25]),
        (['"1,023",5', '"0,987",6'], [1.023, 0.987]),
        (["1 354,77;5", "987,5;6"], [1354.77, 987.5]),
        (["1\u202f354,77;5", "\u2212987,5;6"], [1354.77, -987.5]),
        (["1.354,77;5", "987;6"], [1354.77, 987]),
        (["1'354.77;5", "987;6"], [1354.77, 987]),
        (["1.023;5,5", "987;6"], [1023, 987]),
        (["1,023;5", "9,810;6"], [1.023, 9.81]),
        (["1,023\t5.5", "987\t6"], [1023, 987]),
        (["1 354,77", "987,5"], [1354.77, 987.5]),
        (["0,05", "-0,5"], [0.05, -0.5]),
    ],
)
def test_numbers_read_as_their_locale_means_them(learn, rows, expected, repeats):
    track = learn("\n".join(rows * repeats).encode())[1]
    assert track.steps[:, 0].tolist() == pytest.approx(expected * repeats)


@pytest.mark.parametrize("rows", ["1,023\t5\n2,456\t6\n", "1,023;5\n987;6\n", "1.023;5\n987;6\n"])
def test_a_mark_that_could_be_either_needs_the_setting_or_another_file(learn, rows):
    mark, other = rows[1], ".,".replace(rows[1], "")
    assert f"the mark in 1{mark}023 could be" in learn(rows * 6)[1].reason
    assert learn(rows * 6, decimal=mark)[1].steps[0, 0] == pytest.approx(1.023)
    assert learn(rows * 6, decimal=other)[1].steps[0, 0] == 1023
    assert learn(rows * 6, f"0{other}5;1\n100;2\n" * 6)[1].steps[0, 0] == 1023


def test_thousands_that_first_appear_late_are_thousands(learn):
    track = learn("x,y\n" + "987,1.5\n986,2.5\n" * 300 + '"1,023",1.5\n')[1]
    assert track.steps[-1, 0] == 1023


def test_one_file_settles_the_order_of_dates_for_all(learn):
    def log(date):
        return "time,x\n" + "".join(f"{date} 10:00:{n:02},{n % 3}.5\n" for n in range(20))

    third_of_may, fifth_of_march = 1_714_730_400, 1_709_632_800
    alone = learn(log("03/05/2024"))[1]
    assert (alone.origin, alone.has_open_date) == (fifth_of_march, True)
    assert learn(log("03/05/2024"), log("14/05/2024"))[1].origin == third_of_may
    assert learn(log("03/05/2024"), date_order="day-first")[1].origin == third_of_may
    assert learn(log("03.05.2024"))[1].origin == third_of_may


def test_bursts_are_spread_out_but_pauses_stay(learn):
    rows = np.arange(1000)
    times = (rows // 10 * 0.1 + rows % 10 * 1e-4) + 60 * (rows >= 500)
    values = np.random.default_rng(0).normal(size=1000).astype(np.float32)
    modality, track = learn(
        "time,x\n" + "".join(f"{t:.4f},{x}\n" for t, x in zip(times, values, strict=True))
    )
    assert modality.rate == 100 and len(track.steps) == 7000
    np.testing.assert_allclose(track.steps[~np.isnan(track.steps)], values, atol=1e-4)


@pytest.mark.parametrize(("rate", "tick"), [(80, 0.01), (120, 0.01), (800, 0.001), (50, 1 / 64)])
def test_a_clock_with_coarse_ticks_does_not_set_the_rate(learn, rate, tick):
    values = np.random.default_rng(0).normal(size=600).astype(np.float32)
    text = "time,x\n" + "".join(f"{n / rate // tick * tick:f},{x}\n" for n, x in enumerate(values))
    modality, track = learn(text)
    assert modality.rate == rate
    np.testing.assert_array_equal(track.steps[:, 0], values)
    np.testing.assert_array_equal(learn(text, model=modality)[1].steps, track.steps)


def test_rows_that_were_lost_do_not_lower_the_rate(learn):
    rows = np.flatnonzero(np.random.default_rng(0).random(600) > 0.15)
    assert learn("time,x\n" + "".join(f"{n / 100},{n % 7}.5\n" for n in rows))[0].rate == 100


def test_a_clock_that_begins_again_is_refused_by_line(learn):
    assert "jumps back after line 51" in learn("".join(lines(50) + lines(50)[1:]))[1].reason


def test_what_is_too_fast_for_the_rate_does_not_become_slow(learn):
    times = np.arange(2000) / 500
    slow, hum = np.sin(2 * np.pi * 5 * times), np.sin(2 * np.pi * 60 * times)
    steps = learn(np.column_stack([times, slow + hum]), rate=50)[1].steps[:200, 0]
    assert np.abs(steps - slow[::10])[8:-8].max() < 0.005


@pytest.mark.parametrize(
    ("text", "vector"),
    [
        ("1,2,3", [1, 2, 3]),
        (",a,b\n0,1.5,2\n", [1.5, 2]),
        (",0\n0,1.5\n1,2\n", [1.5, 2]),
        ("v\n1,5\n2\n", [1.5, 2]),
        ("mean,1.5\nmax,2\n", [1.5, 2]),
        ("0.25\n" * 40 + "0.5", [0.25] * 40 + [0.5]),
        ("0,1,2,3,4,5\n", range(6)),
    ],
)
def test_a_file_of_numbers_is_a_vector(tmp_path, text, vector):
    (tmp_path / "v.csv").write_text(text)
    assert read_numbers(tmp_path / "v.csv").flat().tolist() == list(vector)


def test_too_many_rows_or_columns_are_refused_unparsed(tmp_path, monkeypatch):
    monkeypatch.setattr("fedweave_core.readers.signals.numbers.MAX_STEPS", 100)
    monkeypatch.delattr("fedweave_core.readers.signals.numbers.parse_rows")
    for text, limit in (("1\n" * 600, "over 100 rows"), ("1," * 80_000, "70,000 cells")):
        (tmp_path / "v.csv").write_text(text)
        with pytest.raises(DataError, match=limit):
            read_numbers(tmp_path / "v.csv")


def test_text_in_two_bytes_a_character_is_refused(tmp_path):
    (tmp_path / "v.csv").write_text("".join(lines(20)), "utf-16")
    with pytest.raises(DataError, match="save it as 'CSV UTF-8'"):
        read_numbers(tmp_path / "v.csv")
