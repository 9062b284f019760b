"""Differential privacy."""

import dp_accounting as dp
import numpy as np
import pytest

from client_app.data.arrays import SampleArrays
from client_app.handlers.train import clip_length
from client_app.learning.local_sums import bounded_sums
from fedweave_core.protocol.planning import plan_means
from fedweave_core.settings import Settings
from server_app.privacy import Budget
from strategies.totals import Total
from tests.toy import WIDTHS, RealFleet, round_of, spec, weights, write_manifest


def test_one_device_moves_the_bounded_statistics_by_at_most_their_sensitivity():
    raw, zeros = np.full((500, sum(WIDTHS.values())), 1e9, np.float32), np.zeros(500, int)
    device = SampleArrays(raw, np.ones((500, 3), np.float32), zeros, zeros, zeros, zeros)
    for part in plan_means(spec(), list(WIDTHS)).parts:
        length = np.linalg.norm(bounded_sums(part, device, np.ones(500)).flatten())
        assert length == pytest.approx(np.sqrt(2))


def test_a_device_cuts_its_change_to_the_limit():
    long, short = np.float32([30, 40]), np.float32([0.2, 0])
    assert clip_length(long, 1) and clip_length(short, 1)
    assert [*long, *short] == pytest.approx([0.6, 0.8, 0.2, 0])
    assert not clip_length(np.float32([np.nan]), 1) and not clip_length(np.float32([1e30]), 1)


def test_the_noise_spends_the_budget_and_no_more():
    budget = Budget.calibrate(Settings(privacy_epsilon=3, rounds=50), devices=1000, cohort=100)
    accountant = dp.pld.PLDAccountant(value_discretization_interval=1e-3)
    accountant.compose(dp.GaussianDpEvent(budget.statistics_noise))
    accountant.compose(dp.PoissonSampledDpEvent(0.1, dp.GaussianDpEvent(budget.update_noise)), 50)
    assert 2.5 < accountant.get_epsilon(1e-5) <= budget.epsilon <= 3

    model = np.zeros(40_000, np.float32)
    noise = budget.noisy_mean(model, [])
    assert noise.std() == pytest.approx(budget.update_noise * budget.clip / 100, rel=0.05)
    exact = Budget(3, 1e-5, 0, 0, clip=1, sampling_rate=1, expected_cohort=4)
    total = Total(slice(0, 2), np.float32([1.4, 1.2]), None, {2: 10, 3: 500})
    assert exact.noisy_mean(np.ones(2, np.float32), [total]) == pytest.approx([1.2, 1.1])


def test_a_private_run_learns_and_its_noise_does_not_follow_the_seed(train, tmp_path):
    data = write_manifest(tmp_path / "large.csv", rows=2500)
    first, second = (train(data=data, devices=1500, privacy_epsilon=20, rounds=2) for _ in "12")
    assert first.summary["privacy"]["epsilon"] <= 20 and first.summary["best_round"] == 2
    assert first.summary["macro_f1"] > 0.5
    assert not np.allclose(weights(first.folder)["*"], weights(second.folder)["*"])


def test_with_no_rounds_the_statistics_get_the_whole_budget(train):
    assert 2.9 < train(privacy_epsilon=3, rounds=0).summary["privacy"]["epsilon"] <= 3


def test_real_devices_clip_to_the_budgets_norm_inside_the_secure_sum(tmp_path, impatient):
    fleet = RealFleet(tmp_path, {"a": {}, "b": {}, "c": {}})
    fleet.run(privacy_epsilon=8, privacy_clip=0.01)
    rounds = [request for _, request, _ in fleet.traffic if round_of(request) and request.teams]
    assert {request.limit for request in rounds} == {0.01}
    assert all(circle.masked for request in rounds for circle in request.terms.circles.values())
