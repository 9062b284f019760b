import shutil

import pandas as pd

import fedweave
from client_app.app import app
from client_app.node import release
from fedweave.deployment.runs import delivered
from fedweave.flower.in_process import InProcessGrid
from fedweave_core.experiment import load_settings
from fedweave_core.protocol.messages.personalise import Personalise
from fedweave_core.protocol.messages.score import ScoreModel
from server_app.app import conduct
from tests.noisy import PRIVATE
from tests.people import MODALITIES, accuracy, person_rows
from tests.toy import RealFleet, changed, honest

PEOPLE = range(12)
SETTINGS = {"modalities": MODALITIES, "rounds": 0}


def real_fleet(folder, meddle=honest):
    fleet = RealFleet(folder, {f"p{person}": {} for person in PEOPLE}, meddle)
    for person in PEOPLE:
        person_rows(person).to_csv(folder / f"p{person}.csv", index=False)
    return fleet


def simulate(folder, rows, nodes=1, **overrides):
    rows.to_csv(folder / "all.csv", index=False)
    settings = load_settings(None, {**SETTINGS, "data": folder / "all.csv", **overrides})
    grid = InProcessGrid(app, [{"partition-id": n, "num-partitions": nodes} for n in range(nodes)])
    try:
        return conduct(grid, settings, folder / f"simulated{nodes}", resume=False)["own_data"]
    finally:
        release()


def everyone():
    return pd.concat(map(person_rows, PEOPLE))


def has_personal(fleet, name):
    return fedweave.load(fleet.folder / name / "model").personal is not None


def test_devices_keep_the_models_that_the_summary_scores_and_a_simulation_agrees(tmp_path):
    fleet = real_fleet(tmp_path)
    own_data = fleet.run(**SETTINGS)["own_data"]
    assert (own_data["test"], own_data["fleet_devices"]) == ("own", len(PEOPLE))
    assert own_data["shared"]["mean_accuracy"] < own_data["personal"]["mean_accuracy"]
    for person, device in zip(sorted(PEOPLE, key=str), own_data["devices"], strict=True):
        rows, folder = person_rows(person).query("split == 'test'"), tmp_path / f"p{person}/model"
        for kind, path in {"personal": folder, "shared": folder / "model.safetensors"}.items():
            assert accuracy(fedweave.load(path), rows) == device[kind]["accuracy"]
    replies = [answer.reply for _, asked, answer in fleet.traffic if isinstance(asked, Personalise)]
    assert [[a.shape for a in reply["scores"].values()] for reply in replies] == [[(3, 3)]] * len(
        PEOPLE
    )
    assert simulate(tmp_path, everyone()) == own_data


def test_a_device_that_missed_the_end_makes_its_personal_model_later(tmp_path, impatient):
    def vanish(name, request, answer):
        if isinstance(request, ScoreModel) and not fleet.kinds() & {Personalise}:
            fleet.offline.add("p0")
        return answer

    fleet = real_fleet(tmp_path, vanish)
    assert len(fleet.run(**SETTINGS)["own_data"]["devices"]) == len(PEOPLE) - 1
    assert not has_personal(fleet, "p0")
    assert "p0" not in delivered(tmp_path / "run")
    fleet.offline.clear()
    fleet.run(resume=True, **SETTINGS)
    assert has_personal(fleet, "p0")


def test_failures_and_bad_scores_leave_the_shared_model_working(tmp_path, impatient, monkeypatch):
    from client_app.state.shelf import write_personal

    def write(folder, *models):
        if folder.parent.name == "p0":
            raise OSError("the disk is full")
        write_personal(folder, *models)

    def boast(name, request, answer):
        if name == "p1" and isinstance(request, Personalise):
            return changed(answer, scores={name: 2 * answer.reply["scores"][name]})
        return answer

    monkeypatch.setattr("client_app.state.shelf.write_personal", write)
    fleet = real_fleet(tmp_path, boast)
    names = [device["name"] for device in fleet.run(**SETTINGS)["own_data"]["devices"]]
    assert names == sorted(f"p{person}" for person in PEOPLE[2:])
    assert not has_personal(fleet, "p0")
    assert accuracy(fedweave.load(tmp_path / "p0/model"), person_rows(0)) > 0.5


def test_switching_it_off_takes_the_personal_models_away(tmp_path):
    fleet = real_fleet(tmp_path)
    fleet.run(**SETTINGS)
    shutil.rmtree(tmp_path / "run")
    assert fleet.run(**SETTINGS, personal=False)["own_data"] is None
    assert not has_personal(fleet, "p0")


def test_the_common_split_gives_the_same_scores_on_any_number_of_nodes(tmp_path):
    rows = everyone()
    rows.loc[rows["split"] == "test", "device"] = ""
    one, three = (simulate(tmp_path, rows, nodes) for nodes in (1, 3))
    assert one == three
    assert one["test"] == "common"
    assert {device["test_samples"] for device in one["devices"]} == {24 * len(PEOPLE)}
    assert one["alone"]["mean_accuracy"] < one["shared"]["mean_accuracy"] - 0.1


def test_a_large_simulation_compares_a_sample_of_its_devices(tmp_path, monkeypatch):
    monkeypatch.setattr("server_app.own_data.MOST_COMPARED", 3)
    own_data = simulate(tmp_path, everyone())
    assert (len(own_data["devices"]), own_data["fleet_devices"]) == (3, len(PEOPLE))


def test_a_private_run_has_personal_models_too(tmp_path, seeded_noise):
    own_data = simulate(tmp_path, everyone(), **PRIVATE, privacy_scores="exact")
    assert own_data["personal"]["mean_accuracy"] > 0.95 > own_data["shared"]["mean_accuracy"]
