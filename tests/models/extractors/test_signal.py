import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedweave_core.errors import SettingsError
from fedweave_core.samples import Unreadable


def windows(count, steps=64, channels=3):
    return list(np.random.default_rng(0).normal(size=(count, steps, channels)).cumsum(1))


def standardised(rows):
    rows = np.array(rows, np.float64)
    return (rows - rows.mean(0)) / np.maximum(rows.std(0), 1e-30)


@pytest.mark.parametrize(("unit", "offset"), [(9.81, 0), (1e-6, 0), (4096, 32768)])
def test_unit_and_offset_vanish_in_feature_scaling(extractor, unit, offset):
    signal, data = extractor("signal"), windows(30)
    plain = standardised(signal.extract(data))
    other = standardised(signal.extract([unit * window + offset for window in data]))
    assert np.abs(plain - other).max() < 0.01


@settings(max_examples=25, deadline=None, derandomize=True)
@given(steps=st.integers(1, 200), channels=st.integers(1, 130), constant=st.booleans())
def test_any_window_gives_a_bounded_finite_vector(extractor, steps, channels, constant):
    window = np.full((steps, channels), 0.1) if constant else windows(1, steps, channels)[0]
    vector, longer = extractor("signal").extract([window, windows(1, 77, channels)[0]])
    assert np.isfinite(vector).all()
    assert vector.size == longer.size <= 800


def test_a_row_does_not_depend_on_its_batch(extractor):
    signal, data = extractor("signal"), windows(40) + windows(3, steps=5000)
    for window, vector in zip(data, signal.extract(data), strict=True):
        np.testing.assert_array_equal(signal.extract([window])[0], vector)


def test_the_function_is_the_same_on_every_machine(extractor):
    """If this has to change, raise Convolutions.version."""
    window = np.sin(np.arange(300).reshape(100, 3) ** 1.5 / 50)
    signal = extractor("signal", rate=50, channels=["x", "y", "z"])
    assert signal.fingerprint == "convolutions-351ba3e87eccbdbb"
    np.testing.assert_allclose(
        signal.features(window)[::140], [0.04149, -0.09323, -0.02369, 0.08402, 0.76225], atol=1e-4
    )


def test_rate_and_channels_are_in_the_fingerprint(extractor):
    variants = [{}, {"rate": 50}, {"rate": 100}, {"channels": ["x", "y"]}, {"channels": ["y", "x"]}]
    assert len({extractor("signal", **variant).fingerprint for variant in variants}) == 5
    assert extractor("signal", column="a", window=9).fingerprint == extractor("signal").fingerprint


def test_a_pretrained_lstm_extracts(extractor, tmp_path):
    time = np.arange(400) / 50
    for index in range(3):
        rows = np.c_[time, np.sin((5 + 3 * index) * time), 9.8 + np.cos(7 * time)]
        np.savetxt(tmp_path / f"{index}.csv", rows, delimiter=",", header="time,x,y", comments="")
    model = tmp_path / "out" / "wrist.safetensors"
    command = [sys.executable, "-m", "fedweave", "pretrain", tmp_path, "--out", model]
    first = subprocess.run([*command, "--steps=60", "--width=16"], capture_output=True, text=True)
    assert first.returncode == 0, first.stderr
    after, before = (float(w.strip(",")) for w in first.stderr.split() if w.startswith("0."))
    assert after < before / 2
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 1
    assert "exists" in again.stderr

    lstm = extractor("signal", model=str(model), rate=50, channels=["x", "y"])
    long, short, wrong = lstm.extract([rows[:, 1:], rows[:1, 1:], rows])
    assert long.shape == short.shape == (48,)
    assert np.isfinite([long, short]).all()
    assert isinstance(wrong, Unreadable)
    with pytest.raises(SettingsError, match="pretrained with `rate: 50"):
        extractor("signal", model=str(model), rate=100).extract([rows[:, 1:]])


def test_an_lstm_without_weights_names_the_command(extractor):
    with pytest.raises(SettingsError, match="fedweave pretrain"):
        extractor("signal", extractor="lstm")
