"""An observer who knows all other samples, sees every total, and guesses at a planted one."""

import numpy as np
import pytest
from scipy.stats import beta

from client_app.privacy.summands import Weighted, summand
from fedweave_core.protocol.privacy.noise import LEVELS, Noise
from fedweave_core.settings import Settings
from server_app.privacy.budget import Plan, fewest_arrivals, shares_of
from tests.noisy import noisy_requests
from tests.toy import spec

TRIALS, DEVICES, EPSILON, DELTA = 4000, 11, 2, 1e-5


def evidence(planted, cut):
    """The log-likelihood ratio in each trial, with the most dropouts and one device in league."""
    plan, ratios = Plan.of(Settings(privacy_epsilon=EPSILON)), np.zeros(TRIALS)
    raw = np.float32([*np.random.default_rng(0).normal(size=(30, 2)), [1e6, -1e6]])
    columns = raw, np.ones((31, 1), bool), np.r_[np.arange(30) % 2, 2], np.ones(31)
    for step, request in noisy_requests(spec(widths={"wrist": 2})).items():
        without, having = (summand(request, Weighted(*(c[:n] for c in columns))) for n in (30, 31))
        telling = having != without
        exact = np.tile((having if planted else without)[telling], TRIALS)
        noise = Noise(rho=plan.cost(step) * cut**2, shares=shares_of(DEVICES))
        totals = noise.added_to(exact, fewest_arrivals(DEVICES) - 1).reshape(TRIALS, -1) / LEVELS
        ratios += (totals - without[telling]) @ (having - without)[telling] * plan.cost(step)
    return ratios


def proven_epsilon(cut):
    """The best of some thresholds, each with 99.9% bounds on the rates of both errors."""
    absent, present = evidence(False, cut), evidence(True, cut)
    thresholds = np.quantile(absent, [0.5, 0.9, 0.97, 0.99, 0.997])[:, None]
    alarms, hits = ((own > thresholds).sum(1) for own in (absent, present))
    most_alarms = beta.ppf(0.999, alarms + 1, TRIALS - alarms)
    fewest_hits = beta.ppf(0.001, hits, TRIALS - hits + 1)
    return np.log((fewest_hits - DELTA) / most_alarms).max()


@pytest.mark.parametrize(("cut", "least", "most"), [(1, 0.3, EPSILON), (4, EPSILON, np.inf)])
def test_the_stated_epsilon_holds_until_the_noise_is_cut(cut, least, most, seeded_noise):
    print(found := proven_epsilon(cut))
    assert least < found < most
