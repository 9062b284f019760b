"""One real fleet meets one fault after another. It needs root, for namespaces and a small disk.

The server and two devices live in one network namespace, and the third device in another.
Neither has a route to anywhere else.
"""

import json
import re
from contextlib import ExitStack, suppress

import pytest

from benchmarks.local_fleet import SENSORS, LocalFleet
from fedweave.deployment.runs import delivered, finished_rounds, read_summary
from server_app.checkpoints import Checkpoints
from tests.cable import NEEDS_A_CABLE, SERVER_ADDRESS, Cable, sh

pytestmark = NEEDS_A_CABLE

PATIENCE = 900


class Storm:
    """A fleet, and what the tests need to see of it."""

    def __init__(self, fleet, cable):
        self.fleet, self.wait_until = fleet, lambda happened: fleet.wait_until(happened, PATIENCE)
        self.services, self.cable = fleet.services, cable

    @property
    def log(self):
        return self.services["run"].log.read_text()

    @property
    def saved(self):
        return finished_rounds(self.fleet.run)

    @property
    def resumptions(self):
        return [int(number) for number in re.findall(r"Resuming after round (\d+)", self.log)]

    def trains_with(self, count):
        """Wait for a new round in which `count` devices took part."""
        before, checkpoints = self.saved, Checkpoints(self.fleet.run / "checkpoints")

        def happened():
            with suppress(FileNotFoundError):
                return self.saved > before and checkpoints.load().record["devices"] == count

        self.wait_until(happened)

    def kill(self, service, word):
        self.services[service].processes(word)[0].kill()

    def resumed_round(self):
        """Wait for the next resumption, and return the round that it builds on."""
        count = len(self.resumptions)
        self.wait_until(lambda: len(self.resumptions) > count)
        return self.resumptions[count]


@pytest.fixture(scope="module")
def storm(tmp_path_factory):
    with ExitStack() as stack:
        cable = stack.enter_context(Cable.laid())
        settings = {"rounds": 1000, "start": "random"}
        fleet = LocalFleet(tmp_path_factory.mktemp("storm"), settings, host=SERVER_ADDRESS)
        cable.place(fleet, "pi-c")
        (disk := fleet.folder / "runs").mkdir()
        sh(f"mount -t tmpfs -o size=64m tmpfs {disk}")
        stack.callback(sh, f"umount --lazy {disk}")

        stack.enter_context(fleet.running())
        storm = Storm(fleet, cable)
        storm.wait_until(lambda: storm.saved)
        yield storm


def test_a_killed_worker_is_replaced(storm):
    storm.kill("pi-a", "worker.loop")
    storm.trains_with(3)
    storm.trains_with(3)
    assert not storm.resumptions


def test_a_killed_node_is_left_out_and_returns(storm):
    storm.kill("pi-b", "flower-supernode")
    storm.trains_with(2)
    storm.trains_with(3)
    assert not storm.resumptions


def test_a_cut_cable_costs_one_device_until_it_is_mended(storm):
    storm.cable.cut()
    storm.trains_with(2)
    storm.wait_until(lambda: "pi-c went offline" in storm.log)
    storm.cable.mend()
    storm.trains_with(3)
    assert not storm.resumptions


def test_a_full_disk_loses_no_round(storm):
    filler = storm.fleet.folder / "runs/filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(65 << 20))
    storm.wait_until(lambda: "No space left" in storm.log)
    filler.unlink()
    storm.trains_with(3)
    assert not storm.resumptions


def test_a_killed_server_app_resumes_after_its_last_round(storm):
    storm.kill("link", "flwr-serverapp")
    saved = storm.saved
    assert storm.resumed_round() == saved
    storm.trains_with(3)


def test_a_killed_link_resumes_after_its_last_round(storm):
    saved = storm.saved
    storm.kill("link", "flower-superlink")
    assert storm.resumed_round() >= saved
    storm.trains_with(3)


def test_a_damaged_checkpoint_costs_one_round(storm):
    storm.wait_until(lambda: storm.saved > 1)
    for name in ("run", "link"):  # as in a power cut
        storm.services[name].stop()
    saved = storm.saved
    newest = Checkpoints(storm.fleet.run / "checkpoints").paths()[0]
    newest.write_bytes(newest.read_bytes()[:-100] + bytes(100 * [0xFF]))
    for name in ("link", "run"):
        storm.services[name].start()
    assert storm.resumed_round() == saved - 1
    storm.wait_until(lambda: storm.saved > saved)


def test_a_device_that_missed_the_end_gets_the_model(storm):
    fleet = storm.fleet
    storm.services["pi-c"].terminate()
    storm.services["run"].stop()
    rounds = storm.saved + 4
    fleet.experiment.write_text(fleet.experiment.read_text().replace("1000", str(rounds)))
    storm.services["run"].start()
    storm.wait_until(lambda: "The model awaits pi-c." in storm.log)
    assert delivered(fleet.run) == {"pi-a", "pi-b"}

    storm.services["pi-c"].start()
    storm.wait_until(lambda: "Every device has the model." in storm.log)
    model = (fleet.run / "model.safetensors").read_bytes()
    for name in SENSORS:
        assert (fleet.bundle(name) / "state/model/model.safetensors").read_bytes() == model
    lines = (fleet.run / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["round"] for line in lines] == list(range(1, rounds + 1))
    assert read_summary(fleet.run)["macro_f1"] > 0.7
