"""Which run the supervisor keeps going, and when it submits."""

import shutil

import pytest
import yaml

from fedweave.deployment import visits
from fedweave.deployment.visits import Node, Visits
from fedweave_core.errors import SettingsError
from tests.operated import OperatedFleet, append, recordings


@pytest.fixture
def fleet(tmp_path, impatient):
    return OperatedFleet(tmp_path)


def plan(fleet, lines=""):
    fleet.experiment.write_text("modalities: {wrist: vector}\n" + lines)
    fleet.restart()
    return fleet.planner.next_job(fleet.nodes())


def test_more_rounds_continue_a_run_and_another_head_starts_one(fleet):
    first = plan(fleet, "rounds: 5")
    assert plan(fleet, "# a remark\nRounds: 9\nquorum: 0.9\nrefresh-hours: 2").out == first.out
    second = plan(fleet, "rounds: 5\nhead: concat")
    assert second.out != first.out and not second.errand.lineage.repeats


def test_a_run_keeps_the_defaults_that_it_began_with(fleet):
    job = plan(fleet)
    job.out.mkdir()
    (job.out / "settings.yaml").write_text(yaml.safe_dump(job.settings.plain() | {"width": 12}))
    settings = plan(fleet, "rounds: 7").settings
    assert (settings.width, settings.rounds) == (12, 7)


def test_only_the_first_start_waits_for_everyone(fleet):
    out = plan(fleet).out
    fleet.off = {"b"}
    assert "Waiting for b" in plan(fleet)
    assert plan(fleet, "min-nodes: 1").out == out
    (out / "checkpoints").mkdir(parents=True)
    (out / "checkpoints/round-0000001.safetensors").touch()
    assert plan(fleet).out == out
    fleet.off = set("abc")
    assert plan(fleet) == "0 of the 1 devices needed are online."


def test_more_rounds_for_a_finished_run_make_another_version(operated):
    operated.restart(rounds=2)
    operated.settle()
    first, second = operated.history.versions
    assert first.run == second.run and second.contest.against == 1
    assert second.cause == "more rounds"


@pytest.mark.parametrize("deleted", [False, True])
def test_more_rounds_repeat_no_exact_sum(operated, deleted):
    if deleted:
        shutil.rmtree(operated.folder / "runs")
    else:
        append(operated.manifest("a"), recordings("more", 1))
    operated.restart(rounds=1)
    operated.settle()
    first, second = operated.history.versions
    assert first.run != second.run and operated.history.run.repeats


def test_a_strategy_that_needs_single_updates_is_refused_at_once(fleet):
    with pytest.raises(SettingsError, match="`secure-sum: false`"):
        plan(fleet, "strategy: fedcor")


def test_devices_are_visited_hourly_and_sooner_if_not_in_order(monkeypatch):
    now, plans = [0.0], Visits(refresh_hours=24)
    monkeypatch.setattr(visits.time, "monotonic", lambda: now[0])
    nodes = [Node(1, "a", True), Node(2, "b", True), Node(3, "off", False)]
    in_order, times = {"a": True, "b": False, "off": False}, {"a": [], "b": []}
    for now[0] in range(0, 3700, 10):
        due = plans.due(nodes, 0, in_order)
        plans.note(due, 0, in_order)
        for node in due:
            times[node.name].append(now[0])
    assert times == {"a": [0, 1890], "b": [0, 30, 90, 210, 450, 930, 1890]}
    restarted = nodes[0]._replace(started="anew")
    assert plans.unvisited([restarted, *nodes[1:]], 0) == [restarted]
    assert plans.unvisited(nodes, 1) == nodes[:2]
