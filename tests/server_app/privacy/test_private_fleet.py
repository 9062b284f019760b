"""Real devices: their masks and shares, their ledgers, and a fleet that refreshes."""

import shutil

import numpy as np
import pytest

import fedweave
from client_app.node import release, serve
from client_app.privacy.ledger import LEDGER, spending
from fedweave.deployment.status.facts import gather_status
from fedweave.deployment.status.tables import device_cells
from fedweave_core.errors import RunError, SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.messages.base import Answer, Call
from fedweave_core.protocol.messages.changes import CountChanges
from fedweave_core.protocol.messages.deliver import Deliver
from fedweave_core.protocol.messages.greet import Greet
from fedweave_core.protocol.messages.inquire import Inquire
from fedweave_core.protocol.messages.noisy import NOISY, NoisySum, SumClasses, SumProducts
from fedweave_core.protocol.messages.personalise import Personalise
from fedweave_core.protocol.messages.probe import Probe
from fedweave_core.protocol.messages.unmask import Unmask
from fedweave_core.protocol.privacy.noise import Noise
from fedweave_core.stored.model_file import StoredModel, read_stored
from server_app.privacy.budget import STEPS
from tests.noisy import PRIVATE
from tests.operated import CLASSES, OperatedFleet, shuffle_labels
from tests.toy import GONE, MODALITIES, RealFleet, honest

pytestmark = pytest.mark.usefixtures("impatient", "seeded_noise")


def fleet_of(folder, names="abcd", meddle=honest):
    return RealFleet(folder, {name: {} for name in names}, meddle)


def config_of(fleet, name):
    return next(c.node_config for c in fleet.contexts.values() if c.node_config["name"] == name)


def limit(fleet, names, epsilon, unit="sample"):
    for name in names:
        config_of(fleet, name).update({"privacy-limit": epsilon, "privacy-unit": unit})


def spent(fleet, name):
    found = spending(NodeConfig.parse(config_of(fleet, name)))
    return found.spent.get("sample", 0) if found else 0


def losing(names, kind, times=99):
    lost = []

    def meddle(name, request, answer):
        if name in names and isinstance(request, kind) and lost.count(name) < times:
            lost.append(name)
            return GONE
        return answer

    return meddle


def test_after_a_dropout_the_masked_total_still_has_all_its_noise(tmp_path):
    fleet = fleet_of(tmp_path, "abcde", losing("e", SumClasses))
    classes = [*PRIVATE["classes"], *map(str, range(200))]
    summary = fleet.run(**PRIVATE | {"classes": classes})
    assert summary["privacy"]["missed"] == ["e"]

    requests = [request for _, request, _ in fleet.traffic if isinstance(request, NoisySum)]
    assert all(request.terms.circles[NOISY].masked for request in requests)
    request = next(own for own in requests if isinstance(own, SumClasses))
    total = read_stored(tmp_path / "run/checkpoints/noisy-classes.safetensors").arrays["total"]
    empty = np.concatenate([own[2].reshape(203, -1)[3:].ravel() for own in request.pieces(total)])
    needed = (2 * summary["privacy"]["rho"] * STEPS["classes"]) ** -0.5
    assert empty.std() == pytest.approx(needed * (4 / 3) ** 0.5, rel=0.06)
    assert fedweave.load(tmp_path / "a/model").evaluate(tmp_path / "e.csv")["accuracy"] > 0.8


def test_nothing_else_of_the_data_leaves_a_device(tmp_path):
    fleet = fleet_of(tmp_path, "abc")
    fleet.run(**PRIVATE)
    assert all(
        issubclass(k, Greet | NoisySum | Unmask | Inquire | Deliver | Personalise)
        for k in fleet.kinds()
    )
    for name, request, answer in fleet.traffic:
        if declared := answer.declaration:
            assert declared.offer is None and not declared.held_out
            assert [(device.samples, device.rows) for device in declared.devices] == [(1, {})]
        if isinstance(request, Personalise):
            assert not answer.reply["scores"][name].any()
    assert fedweave.load(tmp_path / "a/model").personal

    model, noisy = (
        StoredModel.read(tmp_path / "run"),
        next(r for _, r, _ in fleet.traffic if isinstance(r, NoisySum)),
    )
    settings = load_settings(None, {"modalities": MODALITIES, **PRIVATE}).model_dump_json()
    probe = Probe(spec=model.spec, panel=1, start=model.start, models=model.models, alone=False)
    thin = noisy.model_copy(
        update={
            "noise": Noise(rho=0.01, shares=3),
            "terms": noisy.terms.model_copy(update={"keys": {}}),
        }
    )
    for request, reason in ((probe, "without noise"), (thin, "too few devices")):
        call = Call(run="x", settings=settings, kind=type(request).__name__, request=request)
        assert (
            reason
            in Answer.from_bytes(serve(call.to_bytes(), config_of(fleet, "a"))).failure.reason
        )
    release()


def test_too_many_dropouts_leave_a_sum_masked_and_cost_nothing(tmp_path):
    fleet = fleet_of(tmp_path, meddle=losing("cd", SumProducts, times=1))
    limit(fleet, "abcd", 30)
    assert not fleet.run(**PRIVATE)["privacy"]["missed"]
    own = [request for name, request, _ in fleet.traffic if name == "a"]
    lost, again = (n for n, request in enumerate(own) if isinstance(request, SumProducts))
    assert again == lost + 1  # with no unmasking between them
    assert [spent(fleet, name) for name in "abcd"] == pytest.approx([30] * 4, rel=1e-3)


def test_a_sum_that_breaks_off_in_its_unmasking_is_not_taken_again(tmp_path):
    fleet = fleet_of(tmp_path, meddle=losing("abc", Unmask))
    for resume in (False, True):
        with pytest.raises(RunError, match="counts as spent"):
            fleet.run(resume, **PRIVATE)
        fleet.meddle = honest
    assert sum(isinstance(request, NoisySum) for _, request, _ in fleet.traffic) == 4


def test_an_interrupted_run_goes_on_within_the_same_budget(tmp_path):
    fleet = fleet_of(tmp_path, meddle=losing("bcd", SumClasses))
    limit(fleet, "abcd", 30)
    with pytest.raises(RunError, match="stays masked"):
        fleet.run(**PRIVATE)
    fleet.meddle = honest
    assert fleet.run(True, **PRIVATE)["accuracy"] > 0.8
    assert spent(fleet, "a") == pytest.approx(30, rel=1e-3)


def test_a_device_stops_at_its_own_limit_and_the_others_go_on(tmp_path, log):
    fleet = fleet_of(tmp_path)
    limit(fleet, "d", 40)
    fleet.run(**PRIVATE)
    shutil.rmtree(tmp_path / "run")
    assert fleet.run(**PRIVATE)["privacy"]["missed"] == ["d"]
    assert "past the `privacy-limit` of 40" in log.text
    assert spent(fleet, "d") <= 30 and 45 < spent(fleet, "a") < 60


@pytest.mark.parametrize("settings", [{}, PRIVATE, PRIVATE | {"privacy_scores": "exact"}])
def test_a_device_with_a_limit_joins_no_weaker_run(tmp_path, settings):
    fleet = fleet_of(tmp_path, "ab")
    limit(fleet, "ab", 1000, "device")
    with pytest.raises(RunError, match=r"joins only runs with|is for simulations"):
        fleet.run(**settings, join_timeout=0.1)
    assert fleet.kinds() == {Greet}


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b.replace(b"sample", b"device")])
def test_a_damaged_ledger_stops_its_device(tmp_path, damage):
    fleet = fleet_of(tmp_path, "a")
    fleet.run(**PRIVATE)
    shutil.rmtree(tmp_path / "run")
    (path := tmp_path / "a" / LEDGER).write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(RunError, match="is damaged"):
        fleet.run(**PRIVATE)
    assert path.read_bytes() == content


def test_nothing_leaves_that_is_not_written_down(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr("client_app.privacy.ledger.write_atomically", full)
    fleet = fleet_of(tmp_path, "ab")
    with pytest.raises(RunError, match="stays masked"):
        fleet.run(**PRIVATE)
    assert not any(a.reply for _, request, a in fleet.traffic if isinstance(request, NoisySum))


def test_a_small_fleet_is_told_before_it_spends_anything(tmp_path):
    fleet = fleet_of(tmp_path)
    with pytest.raises(SettingsError, match="With 4 devices"):
        fleet.run(**PRIVATE | {"privacy_unit": "device", "privacy_epsilon": 8})
    assert fleet.kinds() == {Greet} and not list(tmp_path.rglob(LEDGER))


def test_a_supervised_fleet_adds_up_its_refreshes_and_gates_them_by_noisy_scores(tmp_path):
    settings = {"privacy-epsilon": 100, "privacy-unit": "sample", "classes": list(CLASSES)}
    fleet = OperatedFleet(tmp_path, **settings)
    limit(fleet.grid, "a", 500)
    assert fleet.settle() == "Every device has the model."
    assert "100 of 500 a sample" in str(
        device_cells((status := gather_status(fleet.folder)).devices[0], status)
    )
    assert not fleet.refresh().held_back and fleet.held() == [2, 2, 2]
    assert all(150 < own["privacy"]["spent"]["sample"] < 200 for own in fleet.status["devices"])
    for name in "abc":
        shuffle_labels(fleet.manifest(name))
    assert "in its own test" in fleet.refresh().held_back and fleet.held() == [2, 2, 2]
    assert not {kind.__name__ for kind in fleet.grid.kinds()} & {CountChanges.__name__, "Compare"}
