import numpy as np
import pytest
from scipy.stats import binomtest

from fedweave_core import metrics
from fedweave_core.intervals import (
    Moments,
    can_be_moments,
    gain_interval,
    macro_f1_interval,
    mean_gain_interval,
    moments_by_owner,
    share_interval,
)
from fedweave_core.score_text import points, share, share_within


def of_groups(sizes, totals):
    return Moments.of_groups(np.array(sizes), np.array(totals), np.abs(totals))


def test_moments_are_sums_over_each_owners_groups():
    values, groups, owners = np.array([[1, 0, -1, 1, 1], [7, 7, 9, 9, 9], [0, 0, 0, 1, 1]])
    found = moments_by_owner(values, groups, owners, 3)
    assert found.tolist() == [[2, 3, 0, 2, 5, 1, 2], [1, 2, 2, 2, 4, 4, 4], [0] * 7]
    assert can_be_moments(found) and not can_be_moments(found * [1, 1, 2, 1, 1, 1, 1])


def test_independent_samples_get_the_binomial_interval():
    hits = Moments.of_samples(np.arange(1000) < 900, np.arange(1000))
    assert share_interval(hits) == pytest.approx(binomtest(900, 1000).proportion_ci(), abs=1e-4)


def test_few_groups_promise_little_however_well_they_agree():
    assert share_interval(of_groups([5000], [5000])) is None
    assert gain_interval(of_groups([5000], [500])) is None
    assert share_interval(of_groups([5000] * 2, [5000] * 2)) == pytest.approx([0.025**0.5, 1])
    assert share_interval(of_groups([5000] * 3, [4500] * 3))[0] < 0.7
    low, high = gain_interval(of_groups([50] * 3, [0] * 3))
    assert low < -0.02 and high > 0.02


def test_the_mean_gain_of_devices_gets_students_interval():
    gains, samples = np.array([0.1, 0.2, 0.3]), np.full(3, 10**6)
    reach = 4.3027 * 0.1 / 3**0.5
    assert mean_gain_interval(gains, samples, np.ones(3), shared=False) == pytest.approx(
        [0.2 - reach, 0.2 + reach], abs=1e-4
    )
    one_more_hit = np.full(100, 0.05), np.full(100, 20), np.ones(100)  # luck, if shared
    assert mean_gain_interval(*one_more_hit, shared=True)[0] < 0
    assert mean_gain_interval(*one_more_hit, shared=False)[0] > 0


@pytest.mark.parametrize("people", [2, 3, 6, 30])
def test_the_intervals_cover_the_truth_for_people_who_differ(people):
    rng, shares, covered = np.random.default_rng(people), np.array([0.5, 0.3, 0.15, 0.05]), []
    expected = np.outer(shares, np.full(4, 0.1 / 3)) + np.diag(shares * (0.9 - 0.1 / 3))
    true_f1 = np.mean(2 * expected.diagonal() / (expected.sum(0) + expected.sum(1)))
    for _ in range(200):
        groups = np.repeat(np.arange(people), rng.integers(50, 200, people))
        right = rng.random(len(groups)) < rng.beta(13.5, 1.5, people)[groups]
        labels = rng.choice(4, len(groups), p=shares)
        predictions = (labels + ~right * rng.integers(1, 4, len(groups))) % 4
        rival = right & (rng.random(len(groups)) < rng.beta(9, 1, people)[groups])
        hits = Moments.of_samples(right, groups)
        intervals = (
            share_interval(hits),
            macro_f1_interval(metrics.confusion(labels, predictions, 4), hits),
            gain_interval(Moments.of_samples(1.0 * right - rival, groups)),
        )
        truths = zip(intervals, (0.9, true_f1, 0.09), strict=True)
        covered.append([low <= truth <= high for (low, high), truth in truths])
    assert np.mean(covered, axis=0).min() >= 0.92
    assert people < 30 or all(high - low < 0.15 for low, high in intervals)


def test_digits_follow_the_interval():
    assert share_within(0.91234, [0.871, 0.944]) == "0.91 (0.87 to 0.94)"
    assert share_within(0.91234, [0.9051, 0.9192]) == "0.912 (0.905 to 0.919)"
    assert (share(0.9991), share(1.0), share(None)) == ("0.999", "1.00", "n/a")
    assert points(0.152, [-0.11, 0.42]) == "+15 points (-11 to +42)"
    assert points(0.152, [0.003, 0.3]) == "+15.2 points (+0.3 to +30.0)"
    assert points(-0.036, [-0.072, -0.0002]) == "-3.6 points (-7.2 to -0.02)"
