import csv
import json
import re

import pytest

from fedweave_core.errors import RunError
from server_app.report import write_report
from server_app.report.sweep import write_sweep_report

MARKUP = '"><script>alert(1)</script>'


def write_run(folder, classes=("cat", "dog"), devices=3, rounds=4, name="pi", **changes):
    folder.mkdir(parents=True, exist_ok=True)
    scores = {"accuracy": 0.75, "macro_f1": 0.7333}
    size = range(len(classes))
    summary = {
        **scores,
        **{f"{how}_{metric}": 0.5 for how in ("mean", "worst") for metric in scores},
        "format_version": 1,
        "rounds": rounds,
        "best_round": 2,
        "start": "random",
        "simulated": True,
        "val_macro_f1": 0.5,
        "privacy": None,
        "test_samples": 8,
        "msa_weights": {name: {name: 1.0}},
        "by_modalities": {name: scores | {"devices": devices}},
        "classes": classes,
        "confusion": [[4 - 2 * bool(r) if r == c else 2 * (c == 0) for c in size] for r in size],
        "devices": [
            {"name": f"{name}{n}", "modalities": [name], "samples": 5, **scores}
            | {"class_counts": {classes[n % len(classes)]: 5}}
            for n in range(devices)
        ],
    }
    record = {"loss": 0.5, "seconds": 0.25, "bytes_down": 1000, "bytes_up": 500, "val_macro_f1": 1}
    record["dropped"] = [{"device": name, "reason": name}]
    (folder / "summary.json").write_text(json.dumps(summary | changes))
    (folder / "settings.yaml").write_text(f"data: {name}\n")
    lines = (json.dumps({"round": n + 1, **record}) + "\n" for n in range(rounds))
    (folder / "metrics.jsonl").write_text("".join(lines))
    return folder


def words(report):
    return " ".join(re.sub(r"<[^>]*>", " ", report.read_text("utf-8")).split())


def test_the_report_holds_the_runs_numbers(tmp_path):
    text = words(write_report(write_run(tmp_path)))
    assert "0.733 macro-F1" in text and "6 kB sent in rounds 1 s spent" in text
    assert "dog cat 4 0.667 cat 4 0.800" in text  # F1 by class, from [[4, 0], [2, 2]]
    assert "pi pi 4 4" in text  # dropped four times, last in round 4


@pytest.mark.parametrize(("held_out", "flatters"), [("recordings", True), ("groups", False)])
def test_validation_on_the_same_people_is_marked(tmp_path, held_out, flatters):
    text = words(write_report(write_run(tmp_path, held_out={"val": held_out})))
    assert f"On held-out {held_out}." in text and ("New people may score" in text) == flatters


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    page = write_report(write_run(tmp_path, ("<script>", "b"), name=MARKUP)).read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|src=|href=|url\(", page)


def test_a_large_run_gives_a_small_report(tmp_path):
    classes = [f"class {n}" for n in range(101)]
    report = write_report(write_run(tmp_path, classes, devices=10_000, rounds=5000))
    assert report.stat().st_size < 200_000
    assert "The weakest 20 of 10,000" in words(report)


def test_a_real_fleet_without_test_samples_has_a_report(tmp_path):
    blank = dict.fromkeys(("accuracy", "macro_f1", "mean_macro_f1", "confusion"))
    write_run(tmp_path, simulated=False, by_modalities={}, **blank)
    assert "3 real devices" in words(write_report(tmp_path))


def test_a_killed_run_has_a_report_and_a_damaged_one_an_error(tmp_path):
    write_run(tmp_path)
    (tmp_path / "summary.json").write_text("{")
    with pytest.raises(RunError, match=r"summary\.json is damaged"):
        write_report(tmp_path)
    (tmp_path / "summary.json").unlink()
    with (tmp_path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"round": 5, "lo')
    assert "Rounds so far: 4" in words(write_report(tmp_path))
    with pytest.raises(RunError, match="holds no run"):
        write_report(tmp_path / "elsewhere")


def test_a_run_of_another_format_is_not_misread(tmp_path):
    with pytest.raises(RunError, match="has format 99"):
        write_report(write_run(tmp_path, format_version=99))


def test_a_sweep_is_ranked_by_validation_and_its_names_stay_text(tmp_path):
    scores = {
        "=SUM(A1)": [(0.5, 0.9), (0.5, 0.9)],
        "a|<b>": [(0.6, 0.1), (0.8, 0.3)],
        "c": [(1, 1)],
    }
    combinations = []
    for row, (variant, seeds) in enumerate(scores.items()):
        for seed, (validation, test) in enumerate(seeds):
            write_run(tmp_path / "runs" / f"{row}-{seed}", val_macro_f1=validation, macro_f1=test)
        runs = {seed: f"{row}-{seed}" for seed in range(2)}
        combinations.append({"choices": {"variant": variant}, "runs": runs})
    plan = {"format_version": 1, "combinations": combinations, "failures": {"2-1": MARKUP}}
    (tmp_path / "sweep.json").write_text(json.dumps(plan))

    write_sweep_report(tmp_path)
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text("utf-8").splitlines()))
    assert [row["variant"] for row in rows] == ["a|<b>", "'=SUM(A1)", "c"]
    assert (rows[0]["macro_f1"], rows[0]["macro_f1_std"]) == ("0.2", "0.141421")
    markdown = " ".join((tmp_path / "results.md").read_text("utf-8").split())
    assert r"| 1 | a\|\<b> | 2 | 0.700 ± 0.141 | 0.200 ± 0.141 |" in markdown
    assert "| c | 1 of 2 | 1.000 |" in markdown
    assert not re.search("<script|<b>", (tmp_path / "report.html").read_text("utf-8"))
