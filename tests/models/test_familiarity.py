import numpy as np
import pytest

from fedweave_core.protocol.familiar import EDGES
from fedweave_core.protocol.moments import Moments, Part
from models import familiarity
from models.familiarity import LEAST_LIMITS, RIDGE, calibrated, describe, measure


def described(values, labels, blocks=1):
    classes = list(range(labels.max() + 1))
    totals = [
        Moments.of(Part(modalities=[], columns=[], classes=classes), own, labels, np.ones(len(own)))
        for own in np.split(values, blocks, axis=1)
    ]
    width = values.shape[1]
    return describe(np.zeros(width, "f4"), np.ones(width, "f4"), totals, len(classes))


def test_excess_and_distance_by_hand():
    """Class means at (±2, 0), with variances 1 and 4."""
    around = np.array([[1, 2], [1, -2], [-1, 2], [-1, -2]] * 3)
    own = described(np.r_[np.add(around, [-2, 0]), np.add(around, [2, 0])], np.repeat([0, 1], 12))
    (excess,), (distances,) = measure(own, np.float32([[7, 4]]))
    assert excess * own.limits[0] == pytest.approx(((7 - 2 - 3) ** 2 + (4 - 3) ** 2) / 2)
    on_axis, off_axis = np.array([81, 25]) / (1 + RIDGE), 16 / (4 + RIDGE)
    assert distances * own.limits[1] == pytest.approx(np.sqrt(on_axis * (on_axis + off_axis)), 1e-4)


def test_one_feature_that_hardly_varied_does_not_make_a_sample_far():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    values = rng.normal(size=(600, 1000)) + labels[:, None]
    odd = np.float32(values[:20])
    odd[:, 0] = 1e4
    excess, distances = measure(described(values, labels), odd)
    assert excess.max() < 1 and distances.min(1).max() < 1


@pytest.mark.parametrize("blocks", [1, 2])
def test_few_directions_stand_in_for_a_covariance_of_low_rank(monkeypatch, blocks):
    rng, labels = np.random.default_rng(0), np.arange(4000) % 3
    strong = rng.normal(size=(4000, 2)).repeat(10, 1) * rng.normal(size=20)
    values = strong + rng.normal(size=(3, 20))[labels] + rng.normal(0, 0.3, (4000, 20))
    whole = measure(described(values, labels), values[:50])[1]
    monkeypatch.setattr(familiarity, "DIRECTIONS", 2)
    np.testing.assert_allclose(
        measure(described(values, labels, blocks), values[:50])[1], whole, 0.25
    )


def test_limits_follow_the_fleets_tail_but_not_a_stray_sample():
    own, counts = describe(np.zeros(1), np.ones(1), [], 2), np.zeros((2, len(EDGES) + 1))
    counts[:, 0], counts[:, EDGES.tolist().index(4)] = 197, [3, 1]
    assert calibrated(own, counts).limits == pytest.approx(LEAST_LIMITS * [4 * 2.5, 1])


def test_few_samples_get_wider_limits():
    own, counts = describe(np.zeros(1), np.ones(1), [], 2), np.zeros((2, len(EDGES) + 1))
    counts[:, 0] = 30
    assert calibrated(own, counts).limits == pytest.approx(LEAST_LIMITS * 5)
