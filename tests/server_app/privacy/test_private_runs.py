"""What a private run makes, tells and refuses."""

import dp_accounting as dp
import numpy as np
import pytest

import fedweave
from client_app.app import app
from client_app.node import release
from fedweave.flower.in_process import InProcessGrid
from fedweave_core.errors import RunError, SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.protocol.privacy.noise import Noise
from fedweave_core.protocol.privacy.rules import LEAST_DELTA
from fedweave_core.settings import Settings
from fedweave_core.stored.model_file import StoredModel, read_stored
from server_app.app import conduct
from server_app.privacy.budget import STEPS, Plan, fewest_arrivals, shares_of
from server_app.privacy.scores import noisy_scores
from server_app.privacy.stored_runs import Budget
from server_app.privacy.sums import NoisyTotal
from server_app.scores.printed import describe
from strategies.totals import Total
from tests.noisy import PRIVATE
from tests.toy import CLASSES, MODALITIES, write_manifest

pytestmark = pytest.mark.usefixtures("seeded_noise")


@pytest.mark.parametrize("epsilon", [0.05, 3, 1000])
def test_the_sums_spend_the_budget_and_no_more(epsilon):
    plan = Plan.of(Settings(privacy_epsilon=epsilon))
    assert plan.remaining("scale-1") == pytest.approx(plan.rho)
    noise = (2 * sum(map(plan.cost, STEPS))) ** -0.5
    assert 0.8 * epsilon < dp.get_epsilon_gaussian(noise, 1e-5) < plan.epsilon <= epsilon


def test_the_noise_outlasts_the_dropouts_and_one_devices_knowledge():
    found = [(fewest_arrivals(devices), shares_of(devices)) for devices in (1, 2, 3, 10, 21)]
    assert found == [(1, 1), (2, 1), (2, 1), (9, 8), (19, 18)]


def test_scores_come_from_the_noisy_counts():
    def scores(deviation):
        counts = [np.array([90, 60]), np.array([10, 40]) / 2**0.5, np.array([40, 10]) / 2**0.5]
        return noisy_scores(NoisyTotal([counts], deviation, frozenset()))

    found, margins, samples = scores(1)
    assert found == pytest.approx({"accuracy": 0.75, "macro_f1": (180 / 230 + 120 / 170) / 2})
    assert 0.005 < margins["accuracy"] < 0.02 and samples == 200
    assert scores(50)[0] == {"accuracy": None, "macro_f1": None}


def test_it_learns_and_tells_only_noisy_scores(train):
    first = train(**PRIVATE)
    summary = first.summary
    assert summary["accuracy"] > 0.8 and summary["rounds"] == 0
    assert summary["confusion"] is summary["own_data"] is summary["val_accuracy"] is None
    assert all(d["samples"] is None and "class_counts" not in d for d in summary["devices"])
    assert "of noise" in describe(summary) and "not a person" in describe(summary)
    assert "not a person" in (first.folder / "report.html").read_text()


def test_the_noise_does_not_follow_the_seed(train, monkeypatch):
    monkeypatch.undo()
    starts = [StoredModel.read(train(**PRIVATE).folder).start for _ in "12"]
    assert not np.allclose(starts[0].single_weights, starts[1].single_weights)


def test_a_class_that_nobody_has_gets_weights_but_hardly_a_sample(train, manifest):
    folder = train(**PRIVATE | {"classes": [*CLASSES, "fall"]}).folder
    assert StoredModel.read(folder).start.single_weights[:, 3].all()
    assert (fedweave.load(folder).predict(manifest)["prediction"] == "fall").mean() < 0.02


def test_exact_scores_are_said_to_be_uncovered(train):
    summary = train(**PRIVATE, privacy_scores="exact").summary
    assert summary["test_samples"] == 60 and summary["own_data"]["devices"]
    assert "covers the model only" in describe(summary)


def test_a_resumed_run_takes_no_sum_again(train):
    folder = train(**PRIVATE).folder
    model = (folder / "model.safetensors").read_bytes()
    for name in ("model.safetensors", "summary.json"):
        (folder / name).unlink()
    fedweave.run(out=folder, resume=True)
    assert (folder / "model.safetensors").read_bytes() == model


@pytest.mark.parametrize("nodes", [1, 4])
def test_a_simulation_adds_each_devices_share_on_any_number_of_nodes(tmp_path, manifest, nodes):
    given = {"data": manifest, "modalities": MODALITIES, "devices": 3}
    grid = InProcessGrid(app, [{"partition-id": n, "num-partitions": nodes} for n in range(nodes)])
    try:
        summary = conduct(grid, load_settings(None, PRIVATE | given), tmp_path, resume=False)
    finally:
        release()
    stored = read_stored(tmp_path / "checkpoints/noisy-scale-1.safetensors")
    needed = (2 * summary["privacy"]["rho"] * STEPS["scale-1"]) ** -0.5
    assert stored.header["deviation"] == pytest.approx(3**0.5 * needed, rel=0.002)
    assert abs(summary["test_samples"] - 60) < 15


def test_a_large_fleet_hides_whole_devices(train, tmp_path):
    data = write_manifest(tmp_path / "large.csv", rows=1000)
    summary = train(data=data, devices=400, privacy_epsilon=8, classes=CLASSES).summary
    assert summary["privacy"]["unit"] == "device" and summary["accuracy"] > 0.7


def test_too_few_samples_are_named(train):
    text = describe(train(**PRIVATE | {"privacy_epsilon": 0.05}).summary)
    assert "too few to stand out of the noise" in text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": None}, "List the `classes`"),
        ({"secure_sum": False}, "Leave `secure-sum` on"),
        ({"start": "random"}, "exact totals"),
        ({"folds": 2}, "spend the budget again"),
        ({"modalities": {"wrist": "signal"}}, "`rate` and `channels`"),
        ({"modalities": {"wrist": {"kind": "vector", "columns": "*"}}}, "name the `columns`"),
        ({"modalities": {"a": {"kind": "audio", "window": 1}, "b": "text"}}, "repeats its 'b'"),
        ({"privacy_unit": "device", "privacy_epsilon": 3}, "`privacy-unit: sample` works"),
        ({"privacy_delta": 1e-200}, "Raise `privacy-delta`"),
        ({"privacy_version": 1}, "only resumes"),
    ],
)
def test_what_the_guarantee_would_not_cover_is_refused(train, tmp_path, settings, message):
    with pytest.raises((SettingsError, RunError), match=message):
        train(**PRIVATE | settings)
    assert not (tmp_path / "run0").exists()


def test_the_most_noise_that_the_settings_allow_can_be_drawn():
    plan = Plan.of(Settings(privacy_epsilon=0.05, privacy_delta=LEAST_DELTA))
    noise = Noise(rho=min(map(plan.cost, STEPS)), shares=shares_of(4))
    assert noise.added_to(np.zeros(3), devices=4).all()


def test_a_unit_without_an_epsilon_is_said_to_protect_nothing(train, log):
    assert train(privacy_unit="sample", rounds=0).summary["privacy"] is None
    assert "This run is not private" in log.text


def test_a_stored_runs_server_still_adds_its_noise():
    noise = Budget(3, 1e-5, 0, 2, clip=1, sampling_rate=1, expected_cohort=100).noisy_mean(
        np.zeros(40_000, np.float32), []
    )
    assert noise.std() == pytest.approx(0.02, rel=0.05)
    exact = Budget(3, 1e-5, 0, 0, clip=1, sampling_rate=1, expected_cohort=4)
    total = Total(slice(0, 2), np.float32([1.4, 1.2]), None, {2: 10, 3: 500})
    assert exact.noisy_mean(np.ones(2, np.float32), [total]) == pytest.approx([1.2, 1.1])
