"""Fleets with light devices, which are in every sum but those of the updates."""

import math

import numpy as np
import pandas as pd
import pytest

from client_app.learning.harm import loses_a_class
from fedweave_core.errors import RunError
from fedweave_core.protocol.messages.probe import Probe
from fedweave_core.protocol.messages.train import HARM, HITS, Train
from fedweave_core.stored.model_file import StoredModel
from fedweave_core.stored.run_layout import PERSONAL_FILE
from models.fusion import is_silent
from server_app.light import Vetoes
from server_app.nodes.requests import Requests
from server_app.sums.summation import Summed
from tests.noisy import PRIVATE
from tests.toy import RealFleet, honest, metrics, round_of

pytestmark = pytest.mark.usefixtures("impatient")


def fleet_of(folder, light, heavy="", meddle=honest, **options):
    """A device for each letter."""
    fleet = RealFleet(folder, {n: options.get(n, {}) for n in sorted(light + heavy)}, meddle)
    fleet.mark_light(light)
    return fleet


def slots(fleet, name):
    """The kinds of sum that a device added to in the rounds."""
    replies = [a.reply for n, r, a in fleet.traffic if n == name and isinstance(r, Train)]
    return {slot.split("/")[0] for reply in replies for slot in reply["addends"]}


def test_a_light_device_is_in_all_but_the_updates(tmp_path):
    mixed, full = fleet_of(tmp_path / "mixed", "c", "ab"), fleet_of(tmp_path / "full", "", "abc")
    summary, expected = mixed.run(), full.run()
    assert slots(mixed, "c") == {HITS, "tallies", HARM}
    assert slots(mixed, "a") == {HITS, "tallies", "loss", "weights"}
    assert [line["devices"] for line in metrics(mixed.folder / "run")] == [2, 2, 2]
    assert (summary["light_devices"], expected["light_devices"]) == (["c"], [])
    for key in ("start_val_macro_f1", "macro_f1", "test_samples", "own_data"):
        assert summary[key] == expected[key]
    assert (mixed.folder / "c" / "model" / PERSONAL_FILE).exists()


def test_light_devices_add_their_own_noise(tmp_path, seeded_noise):
    assert fleet_of(tmp_path, "ab", "c").run(**PRIVATE)["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("light", "heavy", "settings", "said"),
    [
        ("abc", "", {"rounds": None}, "Every device with training samples is light"),
        ("a", "", {}, "Every device with training samples is light"),
        ("ab", "c", {}, "Only c can train"),
    ],
)
def test_without_two_that_train_the_start_is_the_model(tmp_path, log, light, heavy, settings, said):
    fleet = fleet_of(tmp_path, light, heavy)
    summary = fleet.run(**settings)
    assert said in log.text and "The start is the model" in log.text
    assert summary["rounds"] == 0 and not any(getattr(r, "jobs", 0) for _, r, _ in fleet.traffic)
    assert summary["macro_f1"] > 0.9
    assert (tmp_path / "a" / "model" / "model.safetensors").exists()


def test_one_device_trains_where_nothing_is_hidden(tmp_path):
    fleet = fleet_of(tmp_path, "ab", "c")
    assert fleet.run(secure_sum=False, strategy="fedcor")["rounds"] == 3
    assert {name for name, request, _ in fleet.traffic if isinstance(request, Probe)} == {"c"}


def test_a_random_start_needs_devices_that_train(tmp_path):
    with pytest.raises(RunError, match=r"Only c can train.*`start: random`"):
        fleet_of(tmp_path, "ab", "c").run(start="random")


def test_participation_is_a_share_of_those_that_train(tmp_path):
    fleet_of(tmp_path, "abcd", "efgh").run(participation=0.5)
    assert [line["devices"] for line in metrics(tmp_path / "run")] == [2, 2, 2]


def test_light_devices_do_not_fill_the_quorum_of_a_round(tmp_path):
    def leave(name, request, answer):
        if round_of(request) == 2:
            fleet.offline.add("e")
        return answer

    fleet = fleet_of(tmp_path, "abc", "de", leave)
    with pytest.raises(RunError, match=r"Only 1 of the 2 devices.*light ones do not count"):
        fleet.run(rounds=6, join_timeout=0.5)
    fleet.meddle, fleet.offline = honest, set()
    assert fleet.run(rounds=6, resume=True)["rounds"] == 6


def test_a_device_may_become_light_within_a_run(tmp_path, log):
    def change(name, request, answer):
        if round_of(request) == 2:
            fleet.mark_light("ac")
        return answer

    fleet = fleet_of(tmp_path, "a", "bc", change)
    summary = fleet.run(rounds=6)
    assert "Only b can train" in log.text and summary["light_devices"] == ["a", "c"]
    assert summary["rounds"] + summary["forgone_rounds"] == 6 > summary["rounds"]


def test_msa_serves_a_set_of_sensors_that_only_a_light_device_has(tmp_path):
    sets = {"a": ["wrist"], "b": ["wrist"], "c": ["wrist", "ankle"]}
    fleet = fleet_of(tmp_path, "c", "ab", **{n: {"modalities": own} for n, own in sets.items()})
    summary = fleet.run(strategy="msa")
    assert set(summary["msa_weights"]) == {"wrist"}
    assert summary["devices"][2]["macro_f1"] > 0.9


def write_rings(path, seed, *, spot):
    """Rings, which need the network. A third number tells the class `spot` from both."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(200 if spot else 700, 3))
    labels = np.where(np.linalg.norm(points[:, :2], axis=1) < 1.18, "inner", "outer")
    splits = rng.choice(["train", "val", "test"], len(points), p=[0.6, 0.2, 0.2])
    if spot:
        points[:100, 2] += 5
        labels[:100], splits[splits == "val"] = "spot", "train"
    cells = [" ".join(map(str, point)) for point in points]
    pd.DataFrame({"label": labels, "split": splits, "point": cells}).to_csv(path, index=False)


def recall_of_spot(summary):
    row = np.array(summary["confusion"])[place := summary["classes"].index("spot")]
    return row[place] / row.sum()


@pytest.mark.parametrize("spot", [True, False])
def test_no_blend_is_taken_that_loses_a_class_of_a_light_device(tmp_path, spot):
    fleet = fleet_of(tmp_path, "c", "ab")
    for seed, name in enumerate("abc"):
        write_rings(tmp_path / f"{name}.csv", seed, spot=spot and name == "c")
    summary = fleet.run(modalities={"point": "vector"}, rounds=12)
    model = StoredModel.read(tmp_path / "run")
    if spot:
        assert recall_of_spot(summary) > 0.8
    else:
        assert summary["macro_f1"] > 0.85 and not is_silent(model.spec, *model.models.values())


def test_a_light_device_too_slow_for_the_rounds_is_heard_at_the_end(tmp_path, monkeypatch):
    def lag(name, request, answer):
        return None if name == "c" and getattr(request, "jobs", None) else answer

    def expire(requests, wait=Requests.idle_nodes):
        for flight in requests.transport._pending.values():
            flight.lifetime = -math.inf
        return wait(requests)

    monkeypatch.setattr(Requests, "idle_nodes", expire)
    fleet = fleet_of(tmp_path, "c", "ab", lag)
    for seed, name in enumerate("abc"):
        write_rings(tmp_path / f"{name}.csv", seed, spot=name == "c")
    assert recall_of_spot(fleet.run(modalities={"point": "vector"}, rounds=12)) > 0.8


def test_a_class_is_lost_by_two_samples_and_five_points():
    def after(lost, samples):
        return np.array([[samples - lost, 50], [samples - lost, 50 + lost], [samples, 50]])

    assert not loses_a_class(after(0, 5), after(1, 5))
    assert loses_a_class(after(0, 5), after(2, 5))
    assert not loses_a_class(after(0, 100), after(9, 100))  # 182 / 191
    assert loses_a_class(after(0, 100), after(10, 100))  # 180 / 190


def test_a_light_device_that_is_away_keeps_its_veto():
    vetoes, blends = Vetoes(), [(1, 0.5), (0.5, 1)]

    def ask(values, devices):
        return vetoes.of(Summed(np.array(values), frozenset(devices)), blends, 3)

    assert ask([0, 1, 0], "ab") == [False, True, False]
    assert ask([0, 0, 1], "a") == [False, True, True]
    assert vetoes.of(None, blends, 3) == [False, True, False]
    assert ask([0, 0, 0], "ab") == [False, False, False]
