"""The sampler, the shares and the conversion to epsilon."""

import dp_accounting as dp
import numpy as np
import pytest
from scipy import stats

from fedweave_core.protocol.privacy import sampler
from fedweave_core.protocol.privacy.noise import LEVELS, Noise, noisy_slot
from fedweave_core.protocol.privacy.sampler import MAX_DEVIATION, discrete_gaussian
from fedweave_core.protocol.privacy.spending import ORDERS, epsilon_of

pytestmark = pytest.mark.usefixtures("seeded_noise")


@pytest.mark.parametrize("deviation", [1, 3, 20])
def test_each_integer_comes_as_often_as_it_should(deviation):
    reach, draws = 3 * deviation + 1, discrete_gaussian(deviation, 200_000)
    integers = np.arange(-20 * deviation, 20 * deviation + 1)
    chances = np.bincount(
        integers.clip(-reach, reach) + reach, np.exp(-((integers / deviation) ** 2) / 2)
    )
    seen = np.bincount(draws.clip(-reach, reach) + reach)
    assert stats.chisquare(seen, chances / chances.sum() * len(draws)).pvalue > 1e-3


@pytest.mark.parametrize("deviation", [1_234_567, MAX_DEVIATION])
def test_wide_noise_is_normal_down_to_its_last_bit(deviation):
    draws = discrete_gaussian(deviation, 50_000)
    assert stats.kstest(draws / deviation, "norm").pvalue > 1e-3
    assert stats.chisquare(np.bincount(draws % 16)).pvalue > 1e-3


def test_no_remainder_is_favoured():
    assert stats.chisquare(np.bincount(sampler._below(15, 1_000_000))).pvalue > 1e-3


def test_rounding_counts_towards_the_sensitivity():
    assert Noise(rho=0.125, shares=4).share_deviation(10**6) == 1_050_625  # 2^20 · 1.001 + 1000
    assert Noise(rho=1e12, shares=1).share_deviation(1) == 8


def test_a_simulations_shares_add_up_as_the_devices_own_do():
    noise, zeros = Noise(rho=0.5, shares=7), np.zeros(30_000)
    apart = sum(noise.added_to(zeros, 1) for _ in range(7)) / LEVELS
    at_once = noise.added_to(zeros, 7) / LEVELS
    assert stats.ks_2samp(apart, at_once).pvalue > 1e-3
    assert [at_once.std(), noise.deviation(len(zeros), 7)] == pytest.approx([1, 1], rel=0.02)


def test_the_ring_holds_the_largest_parts_exactly():
    slot, part = noisy_slot("", 2), np.array([10**8 * LEVELS + 1, -(10**8) * LEVELS - 1])
    assert (slot.encode(part)[:2].view(np.int64) == part).all()
    assert (slot.decode(slot.encode(part) * np.uint64(2**14)) == part * 2**14).all()


@pytest.mark.parametrize(("rho", "delta"), [(1e-4, 1e-5), (0.03, 1e-5), (1, 1e-9), (500, 1e-3)])
def test_a_device_converts_as_the_accountant_does(rho, delta):
    accountant = dp.rdp.RdpAccountant(ORDERS).compose(dp.GaussianDpEvent((2 * rho) ** -0.5))
    assert epsilon_of(rho, delta) == pytest.approx(accountant.get_epsilon(delta), rel=1e-12)
