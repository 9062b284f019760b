"""Real fleets with default settings, of which `pi-c` is behind a 256 kbit/s cable.

`pytest -s` shows the times.
"""

import json
import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.large_sum import WIDTHS, write_device
from benchmarks.local_fleet import SENSORS, LocalFleet, write_watch_manifests
from fedweave.deployment.runs import delivered, read_summary
from server_app.checkpoints import Checkpoints
from tests.cable import NEEDS_A_CABLE, SERVER_ADDRESS, Cable

pytestmark = NEEDS_A_CABLE

PATIENCE = 3000


def two_signals(folder):
    manifests = write_watch_manifests(folder, dict.fromkeys(SENSORS, ("acc", "gyro")))
    return manifests, {name: {"kind": "signal", "rate": 50} for name in ("acc", "gyro")}


def wide_features(folder):
    manifests = {name: Path(write_device(folder, n)["data"]) for n, name in enumerate(SENSORS)}
    return manifests, dict.fromkeys(WIDTHS, "vector")


@contextmanager
def throttled_fleet(folder, data, rounds):
    manifests, modalities = data(folder)
    settings = {"modalities": modalities, "rounds": rounds, "min-nodes": 3}
    with Cable.laid() as cable:
        fleet = LocalFleet(folder, settings, host=SERVER_ADDRESS, manifests=manifests)
        cable.place(fleet, "pi-c")
        cable.throttle("256kbit")
        with fleet.running():
            yield fleet, cable


def rounds_of(fleet):
    path = fleet.run / "metrics.jsonl"
    return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []


def wait(fleet, what, happened):
    began = time.monotonic()
    fleet.wait_until(happened, PATIENCE)
    print(f"{what}: {time.monotonic() - began:.0f} s")


def cut_an_upload(fleet, cable):
    """Once a large one is well under way: polls and heartbeats never fill the cable."""
    counts = []

    def is_full():
        counts.append((time.monotonic(), cable.uploaded))
        return counts[-1][1] - next(n for at, n in counts if at > counts[-1][0] - 4) > 90_000

    fleet.wait_until(is_full, PATIENCE)
    cable.cut()


@pytest.mark.parametrize(("data", "least"), [(two_signals, 3e6), (wide_features, 30e6)])
def test_a_slow_device_is_in_the_start_and_the_scores_and_gets_the_model(tmp_path, data, least):
    with throttled_fleet(tmp_path, data, rounds=1) as (fleet, cable):
        wait(
            fleet,
            "To the sum of the statistics",
            lambda: any(fleet.run.glob("checkpoints/statistics.safetensors")),
        )
        print(f"Uploaded: {cable.uploaded / 1e6:.1f} MB")
        assert cable.uploaded > least
        wait(fleet, "From there to the end", lambda: delivered(fleet.run) == set(SENSORS))
    print(*rounds_of(fleet), sep="\n")
    log = fleet.services["run"].log.read_text()
    assert "went offline" not in log and "stood still" not in log and "Resuming" not in log
    assert Checkpoints(fleet.run / "checkpoints").load_statistics().summed == set(SENSORS)
    assert all(line["devices"] >= 2 for line in rounds_of(fleet))
    tests = sum(path.read_text().count(",test,") for path in fleet.manifests.values())
    assert sum(map(sum, read_summary(fleet.run)["confusion"])) == tests
    model = (fleet.bundle("pi-c") / "state/model/model.safetensors").read_bytes()
    assert model == (fleet.run / "model.safetensors").read_bytes()


def test_a_cut_upload_costs_the_others_a_grace_and_its_device_returns(tmp_path):
    with throttled_fleet(tmp_path, two_signals, rounds=1000) as (fleet, cable):

        def log():
            return fleet.services["run"].log.read_text()

        def trains_with(count):
            done = len(rounds_of(fleet))
            return lambda: any(line["devices"] == count for line in rounds_of(fleet)[done:])

        cut_an_upload(fleet, cable)  # of the statistics
        wait(fleet, "From the cut to giving up", lambda: "Dropped the reply of pi-c" in log())
        assert int(re.search(r"its upload stood still for (\d+) s", log())[1]) < 90
        wait(fleet, "From there to the first round's end", trains_with(2))

        cable.throttle("100mbit")
        cable.mend()
        wait(fleet, "From the mending to a round with all", trains_with(3))
        cable.throttle("256kbit")
        cut_an_upload(fleet, cable)  # of an update
        wait(fleet, "From the cut to a round without", trains_with(2))
        cable.throttle("100mbit")
        cable.mend()
        wait(fleet, "From the mending to a round with all", trains_with(3))
    print(*rounds_of(fleet), sep="\n")
    assert all(line["devices"] >= 2 for line in rounds_of(fleet))
    # Against the rounds that lost nobody, as a busy machine slows them all.
    usual = max(line["seconds"] for line in rounds_of(fleet) if not line["dropped"])
    assert max(line["seconds"] for line in rounds_of(fleet)) < 2 * usual + 30
    assert not re.search("Dropped the reply of pi-[ab]|Resuming", log())
