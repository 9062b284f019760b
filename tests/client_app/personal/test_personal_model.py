from dataclasses import replace

import numpy as np
import pytest

from client_app.data.arrays import SampleArrays
from client_app.personal.choice import choose_personal
from client_app.personal.discriminant import discriminant, predict_alone
from client_app.personal.folds import folds, overlap
from fedweave_core.modality import Modality
from fedweave_core.protocol.moments import Moments
from models.closed_form import solve
from models.personal import blended, personal_logits
from tests import toy
from tests.people import WIDTHS, class_means

SPEC = toy.spec(widths=WIDTHS)


def draw(person, labels, seed=0, present=(True, True)):
    labels, rng = np.array(labels), np.random.default_rng([person, seed])
    means = np.hstack([class_means(person, name) for name in WIDTHS])
    raw = (means[labels] + rng.normal(size=(len(labels), SPEC.features))).astype(np.float32)
    trust, rows = np.ones((len(labels), 2), np.float32) * present, np.arange(len(labels))
    return SampleArrays(raw, trust, labels, 0 * rows, rows, rows)


def shared_logits(samples, seed=0):
    """A shared model that is right about four times in five."""
    noise = np.random.default_rng(seed).normal(size=(len(samples.labels), 3))
    return 1.6 * (1.6 * np.eye(3)[samples.labels] + noise)


def predictions(own, new):
    """The shared model's, the personal model's, and how personal that is."""
    personal, shared = (
        choose_personal(own, SPEC, shared_logits(own)).personal,
        shared_logits(new, 1),
    )
    logits = personal_logits(personal, SPEC, shared, new.raw, new.present)
    return shared.argmax(1), logits.argmax(1), personal.share


def test_blending_reorders_known_classes_under_their_best_logit():
    shared, own = np.array([[4.0, 2.0, 3.0]]), np.array([[0.0, 10.0, 99.0]])
    known = np.array([[True, True, False]])
    # Halfway is (2, 6), which is then lowered to a best of 4.
    assert blended(shared, own, known, 0.5).tolist() == [[0.0, 4.0, 3.0]]
    assert blended(shared, own, known & False, 0.5).tolist() == shared.tolist()


@pytest.mark.parametrize("rows", [9, 60])
def test_the_discriminant_is_the_starts_over_samples_and_over_features(rows):
    samples = draw(0, np.arange(rows) % 3)
    features = samples.raw.astype(float)
    features = (features - features.mean(0)) / features.std(0)
    one_hot = np.eye(3)[samples.labels]
    moments = Moments(one_hot.sum(0), one_hot.T @ features, features.T @ features)
    ((_, expected),) = solve(moments, np.zeros(SPEC.features), [0.5])
    weights, bias, _ = discriminant(features, samples.labels, 0.5, np.zeros(3))
    size = np.linalg.norm(expected.weights) / np.linalg.norm(weights)
    np.testing.assert_allclose(size * weights, expected.weights, atol=1e-4)
    np.testing.assert_allclose(size * bias, expected.bias, atol=1e-4)


@pytest.mark.parametrize("person", range(4))
def test_it_mends_the_owners_errors_and_mostly_spares_a_stranger(person):
    own, new = draw(person, np.arange(90) % 3), draw(person, np.arange(600) % 3, seed=1)
    before, after, _ = predictions(own, new)
    assert (before == new.labels).mean() < 0.85 < 0.98 < (after == new.labels).mean()
    before, after, _ = predictions(own, stranger := draw(person + 10, new.labels))
    assert (after == stranger.labels).mean() >= (before == stranger.labels).mean() - 0.02


def test_an_unseen_class_is_predicted_exactly_when_the_shared_model_predicts_it():
    new = draw(0, np.arange(600) % 3, seed=1)
    before, after, share = predictions(draw(0, np.arange(120) % 2), new)
    assert share and (after == new.labels).sum() > (before == new.labels).sum()
    assert ((before == 2) == (after == 2)).all()


def test_samples_with_an_unseen_sensor_are_left_to_the_shared_model():
    own, labels = draw(0, np.arange(90) % 3, present=(True, False)), np.arange(300) % 3
    before, after, _ = predictions(own, draw(0, labels, 1, present=(True, False)))
    assert (after == labels).mean() > 0.97
    for present in [(True, True), (False, True)]:
        assert (predictions(own, draw(0, labels, 1, present))[1] == before).all()


def test_gaps_in_sensors_and_a_faulty_row_do_no_harm():
    def with_gaps(samples):
        trust = np.float32([[1, 1], [1, 0], [0, 1], [1, 0]])[np.arange(len(samples.raw)) % 4]
        raw = np.where(np.repeat(trust, list(WIDTHS.values()), 1), samples.raw, np.nan)
        return replace(samples, raw=raw, trust=trust)

    own, new = with_gaps(draw(1, np.arange(150) % 3)), with_gaps(draw(1, np.arange(600) % 3, 1))
    own.raw[0] = 4294967295
    assert (predictions(own, new)[1] == new.labels).mean() > 0.96


@pytest.mark.parametrize("labels", [[1], [0, 1], [0, 1, 2], [2] * 50, [0] * 40 + [1]])
def test_a_tiny_device_or_one_class_changes_nothing(labels):
    before, after, _ = predictions(draw(0, labels), draw(0, np.arange(300) % 3, seed=1))
    assert (before == after).all()


@pytest.mark.parametrize("seed", range(4))
def test_features_that_say_nothing_do_not_teach_it_the_commonest_class(seed):
    own = draw(0, [0] * 200 + [1] * 15 + [2] * 15)
    own.raw[:] = np.random.default_rng(seed).normal(size=own.raw.shape)
    assert choose_personal(own, SPEC, shared_logits(own, seed)).personal.share <= 0.2


def test_a_network_that_knows_the_samples_by_heart_does_not_hide_its_errors():
    own = draw(0, np.arange(90) % 3)
    by_heart = 5 * np.eye(3)[own.labels]
    assert not choose_personal(own, SPEC, by_heart).personal.share
    assert choose_personal(own, SPEC, by_heart, shared_logits(own)).personal.share


def test_alone_predicts_only_its_own_classes_and_guesses_without_its_sensors():
    own = draw(0, [1] * 20 + [2] * 30, present=(True, False))
    alone = choose_personal(own, SPEC, shared_logits(own)).alone
    new = draw(0, np.arange(30) % 3, seed=1)
    predicted = predict_alone(alone, SPEC, new)
    assert set(predicted) == {1, 2} and (predicted == new.labels)[new.labels > 0].all()
    assert set(predict_alone(alone, SPEC, draw(0, [1, 1], present=(False, True)))) == {2}


@pytest.mark.parametrize("groups", [np.arange(48) // 4, np.arange(48) % 3])
def test_folds_hold_out_whole_recordings_or_people(groups):
    labels = np.arange(48) // 16
    parts = list(folds(labels, groups, gap=3))
    assert (sum(held for _, held in parts) == 1).all()
    for kept, held in parts:
        assert not set(groups[kept]) & set(groups[held])
        assert set(labels[kept]) == {0, 1, 2}


def test_one_recording_of_a_class_is_cut_into_blocks_with_gaps():
    labels = np.arange(24) // 12
    kept, held = list(folds(labels, labels, gap=2))[1]
    assert np.flatnonzero(held).tolist() == [3, 4, 5, 15, 16, 17]
    assert np.flatnonzero(kept).tolist() == [0, 8, 9, 10, 11, 12, 20, 21, 22, 23]


@pytest.mark.parametrize(
    ("window", "stride", "shared"), [(52, None, 0), (52, 52, 0), (52, 5, 10), ("2s", 100, 3)]
)
def test_overlap_counts_the_windows_that_share_steps(window, stride, shared):
    signal = Modality(kind="signal", rate=200, window=window, stride=stride)
    sensors = {"wrist": SPEC.sensors["wrist"].model_copy(update={"modality": signal})}
    assert overlap(SPEC.model_copy(update={"sensors": sensors})) == shared


def test_a_network_that_is_far_better_than_any_linear_model_is_kept():
    own = draw(0, np.arange(300) % 3)
    own.raw[:] += 12 * np.random.default_rng(0).normal(size=own.raw.shape)
    network, start = 2 * np.eye(3)[own.labels], np.random.default_rng(1).normal(size=(300, 3))
    choice = choose_personal(own, SPEC, network, start)
    assert (choice.after == own.labels).mean() > 0.93
