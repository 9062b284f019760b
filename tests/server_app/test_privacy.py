import dp_accounting as dp
import numpy as np
import pytest

from client_app.data.arrays import SampleArrays
from client_app.learning.local_sums import local_statistics
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.messages.base import Answer, Failure
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.protocol.moments import Plan
from fedweave_core.protocol.secure_sum import ring
from fedweave_core.settings import Settings
from server_app.checkpoints import Checkpoints
from server_app.privacy import Budget
from server_app.start.planning import Planner
from tests.toy import CLASSES, WIDTHS, RealFleet, round_of, spec, weights, write_manifest

pytestmark = pytest.mark.usefixtures("impatient")
THREE = {"a": {}, "b": {}, "c": {}}


def planner(*holdings, guarded=True):
    nodes = [
        Declaration(name=str(n), shares=None, classes=CLASSES, sensors={}, order=[], holdings=held)
        for n, held in enumerate(holdings)
    ]
    return Planner(nodes, spec(), guarded=guarded)


def sums_of(folder):
    return Checkpoints(folder / "run" / "checkpoints").load_statistics()


def test_the_secure_sum_equals_the_plain_one_and_hides_each_node(tmp_path):
    fleets = []
    for name in ("plain", "secure"):
        (tmp_path / name).mkdir()
        fleets.append(RealFleet(tmp_path / name, THREE))
        summary = fleets[-1].run(secure_sum=name == "secure")
    plain, secure = (sums_of(fleet.folder).sums[0][1] for fleet in fleets)
    np.testing.assert_allclose(secure, plain, rtol=1e-12)
    assert summary["start"] == "closed-form" and summary["macro_f1"] > 0.9

    plain, secure = ([a.reply for _, r, a in f.traffic if type(r) is SumStatistics] for f in fleets)
    masked = [r["step"]["arrays"]["masked"] for r in secure if "masked" in r["step"]["arrays"]]
    assert len(masked) == len(plain) == 3 and all(reply["sums"] is None for reply in secure)
    for vector, own in zip(masked, plain, strict=True):
        assert not np.isclose(ring.decode(vector)[:-1], own["sums"], rtol=0.01).any()
    assert not any("class_counts" in device for device in summary["devices"])


def test_a_sensor_of_one_device_is_not_summed_and_still_learned(tmp_path, log):
    shared = {"modalities": ["chest"]}
    devices = {"a": {"modalities": ["chest", "ankle"], "rows": 400}, "b": shared, "c": shared}
    summary = RealFleet(tmp_path, devices).run(rounds=25)
    assert [part.modalities for part, _ in sums_of(tmp_path).parts] == [["chest"]]
    assert "No statistics of 'ankle' are sent" in log.text
    scores = {name: own["macro_f1"] for name, own in summary["by_modalities"].items()}
    assert scores["ankle"] > 0.6 and scores["ankle+chest"] > scores["chest"]


def test_two_nodes_send_no_statistics(tmp_path):
    fleet = RealFleet(tmp_path, {"a": {}, "b": {}})
    summary = fleet.run(rounds=15)
    assert SumStatistics not in fleet.kinds()
    assert summary["start"] == "random" and summary["macro_f1"] > 0.7


def test_a_class_of_fewer_than_three_nodes_is_not_summed():
    usual = {"wrist": CLASSES[:2]}
    plan = planner(usual, usual, {"wrist": CLASSES}).plan("covariances")
    assert [part.classes for part in plan.parts] == [[0, 1]]


def test_no_difference_of_sums_shows_one_nodes_class_counts():
    # Summing both by class would give away the fourth node: wrist's counts minus ankle's.
    both, one = {"ankle+wrist": CLASSES}, {"wrist": CLASSES}
    parts = planner(both, both, both, one).plan("means").parts
    assert [part.modalities for part in parts] == [["wrist"]]
    parts = planner(both, both, both, one).plan("covariances").parts
    assert [(part.modalities, part.rows) for part in parts] == [(["wrist", "ankle"], "complete")]


@pytest.mark.parametrize("step", range(4))
def test_a_dropout_never_gives_a_wrong_sum(tmp_path, step):
    answered = []

    def meddle(name, request, reply):
        if name == "d" and isinstance(request, SumStatistics):
            answered.append(reply)
            return reply if len(answered) <= step else Answer(failure=Failure(reason="gone"))
        return reply

    RealFleet(tmp_path, {**THREE, "d": {}}, meddle).run(rounds=1)
    statistics = sums_of(tmp_path)
    assert statistics.summed == set("abcd" if step == 3 else "abc")
    assert statistics.parts[0][1].counts.tolist() == [24 * len(statistics.summed)] * 3


def test_late_joiners_are_summed_only_in_threes_and_never_twice(tmp_path):
    def meddle(name, request, reply):
        number = round_of(request) or 0
        fleet.offline = {2: {"f"}, 4: set()}.get(number, fleet.offline)
        if isinstance(request, SumStatistics):
            summed_after.setdefault(name, set()).add(rounds[-1])
        rounds.append(max(number, rounds[-1]))
        return reply

    rounds, summed_after = [0], {}
    fleet = RealFleet(tmp_path, {name: {} for name in "abcdef"}, meddle)
    fleet.offline = set("def")
    fleet.run(rounds=6)
    fleet.run(rounds=8, resume=True)
    assert summed_after == {name: {0 if name in "abc" else 4} for name in "abcdef"}
    assert len(sums_of(tmp_path).sums) == 2


def test_one_device_moves_the_bounded_statistics_by_at_most_their_sensitivity():
    plan: Plan = planner({"ankle+chest+wrist": CLASSES}, guarded=False).plan("means")
    raw = np.full((500, sum(WIDTHS.values())), 1e9, np.float32)
    device = SampleArrays(
        raw, np.ones((500, 3), np.float32), np.zeros(500, int), np.zeros(500, int)
    )
    length = np.linalg.norm(local_statistics(plan, device, list(WIDTHS)))
    assert length == pytest.approx(np.sqrt(2 * len(plan.parts)))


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
    changes = [np.float32([30, 40]), np.float32([0.2, 0])]
    assert exact.noisy_mean(np.zeros(2, np.float32), changes) == pytest.approx([0.2, 0.2])


def test_a_private_run_learns_and_its_noise_does_not_follow_the_seed(train, tmp_path):
    data = write_manifest(tmp_path / "large.csv", rows=2500)
    first, second = (train(data=data, devices=1500, privacy_epsilon=20, rounds=2) for _ in "12")
    assert first.summary["privacy"]["epsilon"] <= 20 and first.summary["best_round"] == 2
    assert first.summary["macro_f1"] > 0.5
    assert not np.allclose(weights(first.folder)["*"], weights(second.folder)["*"])
