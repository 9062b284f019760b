"""One unit moves a node's part of any noisy sum by at most 1, from its files onwards."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import settings as budget
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from client_app.data.local_data import gather
from client_app.handlers.noisy import weighted
from client_app.privacy.summands import Weighted, summand
from fedweave_core.errors import SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.model_spec import Sensor
from server_app.nodes.admission import agree
from tests.noisy import PRIVATE, noisy_requests
from tests.toy import CLASSES, spec

SPEC = spec(widths={"wrist": 1, "ankle": 4})
SPEC.sensors["ankle"] = Sensor(
    modality={"kind": "vector", "columns": list("abcd")}, features=4, fingerprint=""
)
SIGNAL = {"kind": "signal", "rate": 10, "channels": ["x"], "window": 20, "stride": 5}
ONE = 1 + 1e-9


@budget(max_examples=60, deadline=None, derandomize=True)
@given(
    raw=arrays(np.float32, (6, 5), elements=st.floats(width=32)),
    sets=arrays(int, 6, elements=st.integers(1, 3)),
    labels=arrays(int, 6, elements=st.integers(0, 2)),
    size=st.integers(1, 5),
    seed=st.integers(0, 99),
)
def test_any_unit_among_any_others(raw, sets, labels, size, seed):
    weights = np.r_[np.full(size, 1 / size), np.ones(6 - size)]
    columns = raw, (sets[:, None] & [1, 2]) > 0, labels, weights
    for request in noisy_requests(SPEC, seed).values():
        with np.errstate(invalid="ignore", over="ignore"):
            both = [summand(request, Weighted(*(c[n:] for c in columns))) for n in (0, size)]
        assert np.linalg.norm(both[0] - both[1]) <= ONE


def test_the_bound_is_not_wasted():
    one = Weighted(np.float32([[3, 1, 4, 1, 5]]), np.ones((1, 2), bool), np.array([1]), np.ones(1))
    for request in noisy_requests(SPEC).values():
        assert 0.94 < np.linalg.norm(summand(request, one)) <= ONE


def test_an_extractor_may_change_a_wide_tables_width():
    wide = spec(widths={"ankle": 2})
    wide.sensors["ankle"] = SPEC.sensors["ankle"].model_copy(update={"features": 2})
    one = Weighted(np.float32([[3, 1]]), np.ones((1, 1), bool), np.array([1]), np.ones(1))
    assert 0.9 < np.linalg.norm(summand(noisy_requests(wide)["scale-1"], one)) <= ONE


def read(folder, rows, real=True, name="a", **overrides):
    rows.to_csv(path := folder / "rows.csv", index=False)
    settings = load_settings(None, PRIVATE | {"data": path} | overrides)
    return gather(settings, NodeConfig(data=path if real else None, name=name)), settings


def moved(folder, rows, gone, **options):
    """How far the rows that are `gone` move the vectors, at most."""
    (data, settings), (fewer, _) = (read(folder, own, **options) for own in (rows, rows[~gone]))
    if options.get("real", True):
        assert data.declaration == fewer.declaration
    model = agree([data.declaration], settings).model_copy(update={"classes": CLASSES})
    distances = []
    for step, request in noisy_requests(model).items():
        split = "test" if step == "hits" else "train"
        both = [summand(request, weighted(own.splits[split], model)) for own in (data, fewer)]
        assert both[0].any()
        distances.append(np.linalg.norm(both[0] - both[1]))
    return max(distances)


def table(count=60):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((count, 3)) < 0.2, np.nan, rng.normal(size=(count, 3)))
    return pd.DataFrame(values, columns=list("abc")).assign(label=CLASSES * (count // 3))


WIDE = {"modalities": {"size": {"kind": "vector", "columns": ["a..c"]}}}


@pytest.mark.parametrize("row", range(0, 60, 12))
def test_a_faulty_row_moves_no_gap_and_no_side_of_the_others(tmp_path, row):
    rows = table()
    rows.loc[row, ["a", "b"]] = 4294967295
    assert 0.9 < moved(tmp_path, rows, rows.index == row, **WIDE) <= ONE


def test_a_row_with_an_unreadable_cell_keeps_its_side_when_its_line_changes(tmp_path):
    rows = pd.DataFrame({"a": range(120), "b": ["1 2", "3 4", "5 nan"] * 40, "label": CLASSES * 40})
    modalities = {"a": "vector", "b": "vector"}
    assert moved(tmp_path, rows, rows.index == 0, modalities=modalities) <= ONE


def test_a_label_that_is_not_listed_leaves_no_trace(tmp_path):
    rows = table()
    rows.loc[7, "label"] = "fall"
    assert moved(tmp_path, rows, rows.index == 7, **WIDE) == 0


def test_a_whole_device_weighs_one(tmp_path):
    rows = table(120).assign(device=list("pqrs") * 30)
    options = {"real": False, "privacy_unit": "device", **WIDE}
    assert 0.3 < moved(tmp_path, rows, rows["device"] == "q", **options) <= ONE


def stretches(folder, files=8):
    """Three rows of each file. The first file has another rate and another unit."""
    rng, rows = np.random.default_rng(0), []
    for number in range(files):
        times = np.arange(0, 15, 0.1 if number else 0.02).round(2)
        signal = {"time (s)": times, "x" if number else "x (mg)": rng.normal(size=len(times))}
        pd.DataFrame(signal).to_csv(folder / f"{number}.csv", index=False)
        rows += [(label, f"{number}.csv", 5 * n, 5 * n + 5) for n, label in enumerate(CLASSES)]
    return pd.DataFrame(rows, columns=["label", "hum", "start", "end"])


@pytest.mark.parametrize("file", ["0.csv", "3.csv"])
def test_the_rows_of_one_file_are_bounded_together(tmp_path, file):
    rows, options = stretches(tmp_path), {"modalities": {"hum": SIGNAL}}
    gone = rows["hum"] == file
    assert 0.3 < moved(tmp_path, rows, gone, privacy_unit="recording", **options) <= ONE
    assert moved(tmp_path, rows, gone, **options) > 2  # a sample is not a recording


def test_devices_whose_files_have_the_same_names_hold_out_different_ones(tmp_path):
    rows, options = stretches(tmp_path), {"modalities": {"hum": SIGNAL}}
    held = [read(tmp_path, rows, name=name, **options)[0].splits["test"] for name in "pqr"]
    assert not set.intersection(*(set(own.digests) for own in held))
    fleet = pd.concat([rows.assign(device=name) for name in "pqr"])
    simulated = read(tmp_path, fleet, real=False, privacy_unit="recording", **options)[0]
    assert list(simulated.splits["test"].digests) == [d for own in held for d in own.digests]


def test_a_moment_weighs_one_however_many_windows_hold_it(tmp_path):
    rows = stretches(tmp_path).assign(split=["train"] * 21 + ["test"] * 3)
    before, _ = read(tmp_path, rows, modalities={"hum": SIGNAL})
    signal = pd.read_csv(tmp_path / "1.csv")
    signal.loc[25, "x"] = 1000
    signal.to_csv(tmp_path / "1.csv", index=False)
    after, _ = read(tmp_path, rows, modalities={"hum": SIGNAL})
    old, new = (data.splits["train"] for data in (before, after))
    changed = old.digests != new.digests
    assert changed.sum() == 4 and new.unit_weights[changed].sum() == 1


def test_rows_that_overlap_are_refused_as_samples(tmp_path):
    rows = stretches(tmp_path)
    rows.loc[4, "start"] = 4
    with pytest.raises(SettingsError, match="privacy-unit: recording"):
        read(tmp_path, rows, modalities={"hum": SIGNAL})
    read(tmp_path, rows, modalities={"hum": SIGNAL}, privacy_unit="recording")
