import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import fedweave
from fedweave_core.protocol.moments import Moments, Part, mean_and_scale
from models.closed_form import solve
from tests.toy import MODALITIES


def sums(features, labels):
    part = Part(
        modalities=["a"],
        columns=[(0, features.shape[1])],
        rows="all",
        classes=[0, 1, 2],
        order="covariances",
    )
    return Moments.unflatten(
        part, Moments.of(part, features, labels, np.ones(len(labels))).flatten()
    )


def test_the_solution_from_sums_is_the_centralised_one():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 90, p=[0.6, 0.3, 0.1])
    features = (rng.normal(size=(90, 5)) + np.eye(5)[labels]) * [1, 10, 100, 0.1, 0] + 3
    total = sums(features[:20], labels[:20]) + sums(features[20:], labels[20:])
    (ridge, _), (_, discriminant) = solve(total, np.zeros(5), penalties=[0.5, 1e-9])

    standard = StandardScaler().fit_transform(features)
    expected = Ridge(alpha=0.5 * 90).fit(standard, np.eye(3)[labels]).predict(standard)
    np.testing.assert_allclose(features @ ridge.weights + ridge.bias, expected, atol=1e-4)
    reference = LinearDiscriminantAnalysis(solver="lsqr").fit(standard[:, :4], labels)
    logits = features @ discriminant.weights + discriminant.bias + np.log(reference.priors_)
    np.testing.assert_allclose(logits, reference.decision_function(standard[:, :4]), atol=1e-3)


def test_standardised_sums_return_to_the_features_own_units():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(30, 3)) * [1, 100, 0] + 7, np.arange(30) % 3
    mean, factor = np.array([6, 0, 7.0]), np.array([2, 0.01, 0])
    part = Part(modalities=["a"], columns=[(0, 3)], classes=[0, 1, 2])
    raw = sums((features - mean) * factor, labels).in_raw_units(part, mean, factor)
    np.testing.assert_allclose(raw.flatten(), sums(features, labels).flatten())


def test_a_constant_feature_is_switched_off():
    values = np.float32([[1e6 + 0.1, 0, 1e-9], [1e6 + 0.1, 0, 3e-9]]).astype(float)
    mean, scale = mean_and_scale(2, values.sum(0), np.square(values).sum(0))
    assert ((values - mean) * scale).ravel() == pytest.approx([0, 0, -1, 0, 0, 1])


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.integers(2, 60), st.sampled_from([0.01, 0.1, 10.0]), st.integers(0, 99))
def test_the_start_does_not_depend_on_the_partition(manifest, devices, alpha, seed):
    def probabilities(**fleet):
        with tempfile.TemporaryDirectory() as out:
            result = fedweave.run(data=manifest, modalities=MODALITIES, rounds=0, out=out, **fleet)
            return fedweave.load(result.folder).predict(manifest).filter(like="probability_")

    split, whole = (
        probabilities(devices=devices, dirichlet_alpha=alpha, seed=seed),
        probabilities(devices=2, partition="iid"),
    )
    np.testing.assert_allclose(split, whole, atol=2e-3)


@pytest.mark.parametrize("gaps", [{"missing_rate": 0.6}, {"existence_rate": 0.3, "devices": 12}])
def test_the_start_serves_every_modality_set_despite_gaps(train, gaps):
    full, gapped = (
        train(rounds=1, learning_rate=1e-9, partition="iid", **g).summary for g in ({}, gaps)
    )
    for name, scores in full["by_modalities"].items():
        assert gapped["by_modalities"][name]["macro_f1"] > scores["macro_f1"] - 0.12


def test_wide_features_are_summed_in_blocks(train, monkeypatch):
    monkeypatch.setattr("fedweave_core.protocol.planning.MAX_BLOCK", 4)
    monkeypatch.setattr("fedweave_core.protocol.planning.MAX_JOINT", 8)
    assert train(rounds=1, learning_rate=1e-9).summary["macro_f1"] > 0.9


def test_bad_training_cannot_lose_the_start(train):
    wild = train(learning_rate=50, rounds=5).summary
    assert wild["best_round"] == 0 and wild["macro_f1"] > 0.9
