"""How long a run goes on, and what travels meanwhile."""

import numpy as np
import pandas as pd
import pytest

import fedweave
from client_app import node
from client_app.handlers.train import clip_length
from client_app.learning.evaluation import _one_modality_each
from fedweave_core.metrics import Score
from fedweave_core.protocol.messages.deliver import Deliver
from fedweave_core.protocol.messages.train import Train
from fedweave_core.stored.model_file import StoredModel
from server_app.selection import PATIENCE_WITH_THE_START, Candidate, Validated, better
from tests.toy import RealFleet, final_state, metrics, round_of

pytestmark = pytest.mark.usefixtures("impatient")
THREE = {"a": {}, "b": {}, "c": {}}
WEAK = {"modalities": {"chest": "vector"}, "partition": "iid"}


@pytest.fixture
def rings(tmp_path):
    """Two classes that no linear classifier separates."""
    points = np.random.default_rng(0).normal(size=(1500, 2))
    labels = np.where(np.linalg.norm(points, axis=1) < 1.18, "inner", "outer")
    table = pd.DataFrame({"label": labels, "point": [f"{x} {y}" for x, y in points]})
    table.to_csv(tmp_path / "rings.csv", index=False)
    return {"data": tmp_path / "rings.csv", "modalities": {"point": "vector"}, "partition": "iid"}


def test_no_rounds_give_the_start_and_more_can_follow(train):
    result = train(rounds=0)
    assert (result.summary["rounds"], metrics(result.folder)) == (0, [])
    assert result.summary["macro_f1"] > 0.9 < result.summary["val_macro_f1"]
    assert fedweave.run(out=result.folder, resume=True, rounds=4).summary == train().summary


def test_a_run_stops_when_rounds_do_not_help(train):
    result = train(rounds=None, learning_rate=1e-9, **WEAK)
    assert (result.summary["rounds"], result.summary["best_round"]) == (
        PATIENCE_WITH_THE_START + 1,
        0,
    )
    assert fedweave.run(out=result.folder, resume=True).summary == result.summary


def test_a_run_goes_on_while_they_do(train, rings):
    summary = train(rounds=None, **rings).summary
    assert summary["macro_f1"] > 0.9 > 0.7 > summary["start_val_macro_f1"]
    assert 1 < summary["best_round"] <= summary["rounds"] < 200


def test_a_flawless_start_needs_no_patience(train):
    summary = train(rounds=None).summary
    assert (summary["val_macro_f1"], summary["rounds"]) == (1, 1)


def test_no_blend_is_taken_that_fails_with_a_single_sensor(train):
    model = StoredModel.read(train(rounds=0).folder)
    start, blend = Candidate(0, model), Candidate(4, model, blend=(0.5, 1))
    for lone_loss, winner in ((0.02, 4), (0.04, 0)):
        new = Validated(Score(100, 0, 0.95), lone_loss=lone_loss)
        assert better(start, blend, new, Validated(Score(100, 0, 0.8)))[0].round == winner


def test_validation_gives_each_sample_one_of_its_own_modalities():
    present = np.array([[1, 0, 1], [1, 0, 1], [0, 1, 0], [1, 1, 1]], bool)
    kept = _one_modality_each(present, np.array([4, 7, 9, 2**64 - 2], np.uint64))
    assert kept.sum(1).tolist() == [1] * 4 and kept.argmax(1).tolist() == [0, 2, 1, 2]


def test_a_round_must_beat_the_start_by_a_standard_error(train):
    model = StoredModel.read(train(rounds=0).folder)
    start, later, challenger = (Candidate(number, model) for number in (0, 3, 4))

    def winner(best, macro_f1, brier=0.0, scatter=0.0):
        new = Validated(Score(100, 0, macro_f1), brier, scatter)
        found, gain = better(best, challenger, new, Validated(Score(100, 0, 0.8), 10))
        return found.round, gain

    assert [winner(start, f1) for f1 in (0.839, 0.841)] == [(0, False), (4, True)]
    assert [winner(later, f1) for f1 in (0.79, 0.8, 0.81)] == [(3, False), (4, False), (4, True)]
    # A gain that rests on one recording needs to be larger.
    assert [winner(start, f1, scatter=0.04) for f1 in (0.849, 0.851)] == [(0, False), (4, True)]
    blend = Candidate(3, model, blend=(0.75, 0.5))
    assert [winner(blend, 0.9, 9.95), winner(blend, 0.7, 9.85)] == [(3, False), (4, True)]


def test_rounds_are_still_judged_when_a_device_of_three_is_gone(tmp_path):
    def meddle(name, request, answer):
        fleet.offline |= {"c"} if round_of(request) == 2 else set()
        return answer

    fleet = RealFleet(tmp_path, THREE, meddle)
    summary = fleet.run(start="random", rounds=8, learning_rate=0.03)
    last = metrics(tmp_path / "run")[-1]
    assert last["val_macro_f1"] is None and last["val_accuracy"] > 0.9
    assert summary["best_round"] > 2 and summary["macro_f1"] > 0.9


def test_devices_get_the_start_before_the_rounds_and_keep_the_model_of_the_run_before(tmp_path):
    def meddle(name, request, answer):
        if round_of(request) == 1:
            seen.append(fedweave.load(tmp_path / name / "model").stored.start.closed_form)
        return answer

    seen, fleet = (
        [],
        RealFleet(tmp_path, {name: {"modalities": ["chest"]} for name in "abc"}, meddle),
    )
    (tmp_path / "a/model").mkdir(parents=True)
    (tmp_path / "a/model/model.safetensors").write_bytes(b"of the run before")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("server_app.rounds.better", lambda best, challenger, *_: (challenger, True))
        assert fleet.run()["best_round"] == 3
    assert seen == [True] * 3
    assert (tmp_path / "a/model/previous-model.safetensors").read_bytes() == b"of the run before"
    final = (tmp_path / "run/model.safetensors").read_bytes()
    assert (tmp_path / "a/model/model.safetensors").read_bytes() == final


def test_unchanged_arrays_are_not_sent_again(tmp_path):
    fleet = RealFleet(tmp_path, THREE)
    assert fleet.run(rounds=4, width=64, validate_every=100)["best_round"] == 0
    model = 3 * final_state(tmp_path / "run")["model/models/*"].nbytes
    copies = [round(line["bytes_down"] / model) for line in metrics(tmp_path / "run")]
    assert copies == [1, 2, 1, 1]  # round 1's running average is validated in round 2
    starts = [
        request.start.mean
        for name, request, _ in fleet.traffic
        if name == "a" and round_of(request)
    ]
    assert len(starts) == 5 and all(mean is starts[0] for mean in starts)
    assert sum(isinstance(request, Deliver) for _, request, _ in fleet.traffic) == 3


def test_a_node_that_has_lost_its_arrays_gets_them_again(tmp_path):
    def forget(name, request, answer):
        node._kept[name].clear()
        return answer

    RealFleet(tmp_path / "plain", THREE).run()
    RealFleet(tmp_path / "forgetful", THREE, forget).run()
    np.testing.assert_equal(*(final_state(tmp_path / n / "run") for n in ("plain", "forgetful")))


def test_a_restarted_worker_misses_one_round(tmp_path):
    def restart(name, request, answer):
        if name == "c" and isinstance(request, Train) and request.round == 2:
            del node._nodes[name], node._kept[name]
        return answer

    RealFleet(tmp_path, THREE, restart).run(rounds=5)
    counts = [line["devices"] for line in metrics(tmp_path / "run")]
    assert counts[0] == counts[1] == counts[-1] == 3 and counts.count(3) >= 4


def test_a_device_cuts_its_change_to_the_limit():
    long, short = np.float32([30, 40]), np.float32([0.2, 0])
    assert clip_length(long, 1) and clip_length(short, 1)
    assert [*long, *short] == pytest.approx([0.6, 0.8, 0.2, 0])
    assert not clip_length(np.float32([np.nan]), 1) and not clip_length(np.float32([1e30]), 1)
