"""Which run the supervisor keeps going, and when it submits."""

import json

import pytest
import yaml

from fedweave.deployment.record import FleetRecord
from fedweave.deployment.server import create_fleet
from fedweave.deployment.supervisor import plan_run
from fedweave_core.errors import SettingsError

BOTH = {"a", "b"}


@pytest.fixture
def plan(tmp_path):
    experiment = tmp_path / "x.yaml"

    def plan(lines=""):
        experiment.write_text("modalities: {wrist: signal}\n" + lines)
        if not (tmp_path / "fleet").exists():
            fleet = FleetRecord(
                experiment=experiment, hosts=["localhost"], port=1, link_port=2, user="u"
            )
            create_fleet(tmp_path / "fleet", fleet)
        job = plan_run(tmp_path / "fleet")
        (job.out / "checkpoints").mkdir(parents=True, exist_ok=True)
        return job

    return plan


def test_more_rounds_continue_a_run_and_another_head_starts_one(plan):
    first = plan("rounds: 5")
    assert plan("# a remark\nRounds: 9\nquorum: 0.9").out == first.out
    assert plan("rounds: 5\nhead: concat").out != first.out


def test_a_run_keeps_the_defaults_that_it_began_with(plan):
    job = plan()
    (job.out / "settings.yaml").write_text(yaml.safe_dump(job.settings.plain() | {"width": 12}))
    settings = plan("rounds: 7").settings
    assert (settings.width, settings.rounds) == (12, 7)


def test_only_the_first_start_waits_for_everyone(plan):
    job = plan()
    assert "Waiting for b" in job.awaited({"a"}, BOTH)
    assert job.awaited(BOTH, BOTH) is None
    assert plan("min-nodes: 1").awaited({"a"}, BOTH) is None
    (job.out / "checkpoints/round-0000001.safetensors").touch()
    assert job.awaited({"a"}, BOTH) is None
    assert job.awaited(set(), BOTH)


def test_a_finished_run_is_submitted_only_to_deliver(plan):
    job = plan("rounds: 5")
    (job.out / "summary.json").write_text(json.dumps({"rounds": 5}))
    (job.out / "delivered.json").write_text('["a"]')
    assert job.awaited({"a"}, BOTH) == "The model awaits b."
    assert job.awaited({"b"}, BOTH) is None
    assert plan("rounds: 6\nmin-nodes: 1").awaited({"a"}, BOTH) is None


def test_a_run_that_stopped_by_itself_is_finished(plan):
    job = plan()
    (job.out / "summary.json").write_text(json.dumps({"rounds": 3}))
    (job.out / "delivered.json").write_text('["a", "b"]')
    assert job.awaited(BOTH, BOTH) == "Every device has the model."


def test_a_strategy_that_needs_single_updates_is_refused_at_once(plan):
    with pytest.raises(SettingsError, match="`secure-sum: false`"):
        plan("strategy: fedcor")
