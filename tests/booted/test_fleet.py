"""A server and three devices under systemd, set up by the commands of docs/deployment.md.

As root, with debootstrap, systemd-container and iproute2: `pytest -m slow -x tests/booted`.
The tests are the steps of one story, in order. The hosts have no internet, so the server is given
a folder of wheels and the extractors' models. `receive` stands in for scp.
"""

import io
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pytest

from fedweave.flower.app_bundle import copy_project
from fedweave_core.modality import Modality
from models.extractors import make_extractor
from tests.booted.hosts import booted, connect, debian, debian_with_libraries, wait_until
from tests.booted.samples import write_samples

pytestmark = pytest.mark.slow

EXPERIMENT = """
modalities: {photo: image, note: text, wrist: {kind: signal, rate: 50}}
completion: {method: diffusion}
rounds: 2
"""
SENSORS = {
    "hall": ["note", "wrist"],  # no camera
    "kitchen": ["photo", "note", "wrist"],
    "porch": ["wrist"],  # light
}
HOME = "/opt/fedweave"
DOCTOR = f"sudo {HOME}/venv/bin/fedweave doctor {HOME}"
AS_NODE = "sudo -u fedweave"
MAIN_PID = "systemctl show --value -p MainPID fedweave-node"
KEPT = (
    f"sudo sh -c 'cd {HOME} && sha256sum node.key completion.token node.toml state/model/model.*'"
)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    tools = ("debootstrap", "systemd-nspawn", "ip")
    if os.geteuid() != 0 or not all(map(shutil.which, tools)):
        pytest.fail(f"This needs root, and {', '.join(tools)} on PATH.")
    with ExitStack() as stack:
        yield boot_all(stack, tmp_path_factory.mktemp("hosts"))


def boot_all(stack, folder):
    hub = stack.enter_context(booted("hub", debian_with_libraries(), folder / "hub"))
    devices = {n: stack.enter_context(booted(n, debian(), folder / n)) for n in SENSORS}
    connect(hub, list(devices.values()), "hub.example.org")
    for seed, (name, device) in enumerate(devices.items()):
        write_samples(device.path("/srv/data"), SENSORS[name], 30, seed)
        write_samples(device.path("/srv/new"), SENSORS[name], 6, seed + 10)
    write_samples(hub.path("/srv/pairs"), ["photo", "note"], 24, 20)
    copy_project(folder / "source")
    hub.receive(folder / "source", "/home/pi/fedweave")
    hub("mkdir -p ~/.cache/huggingface/hub")
    for kind in ("image", "text"):
        model = make_extractor(Modality(kind=kind)).source.parents[1]
        hub.receive(model, f"/home/pi/.cache/huggingface/hub/{model.name}")
    return SimpleNamespace(hub=hub, devices=devices, **devices)


def refused(host, script):
    done = host.attempt(script)
    assert done.returncode != 0, done.stdout
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def on_each_device(hosts, step):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(step, hosts.devices.values()))


def send_bundle(hosts, name):
    hosts.devices[name].receive(
        hosts.hub.path(f"/home/pi/fleet/bundles/{name}"), f"/home/pi/{name}"
    )


def wait_for(hosts, happened):
    """The first `deploy status` of which `happened` holds."""

    def status():
        facts = json.loads(hosts.hub.attempt("fedweave deploy status --json").stdout or "{}")
        return facts.get("link") and happened(facts) and facts

    def journals():
        everyone = (hosts.hub, *hosts.devices.values())
        return "\n".join(host("journalctl -n 40 -u 'fedweave-*'", "root") for host in everyone)

    return wait_until(status, 1800, journals, pause=15)


def settled(version):
    return lambda facts: (
        len(facts["versions"]) == version
        and all(d["up_to_date"] and d["connection"] == "online" for d in facts["devices"])
    )


def predicts(device):
    command = f"{HOME}/venv/bin/fedweave predict {HOME}/state/model /srv/new/samples.csv"
    table = pd.read_csv(io.StringIO(device(f"{AS_NODE} {command} --models-dir {HOME}/weights")))
    return list(table["prediction"]) == list(table["label"])


def test_the_server_is_set_up(hosts):
    hub = hosts.hub
    hub("pip install --quiet --no-deps ./fedweave")
    hub.path("/home/pi/home.yaml").write_text(EXPERIMENT)
    hub("fedweave completion fit home.yaml --pairs /srv/pairs/samples.csv --out model")
    init = "deploy init home.yaml --host hub.example.org --completion-model model"
    assert "without sudo" in refused(hub, f"sudo venv/bin/fedweave {init}")
    hub(f"fedweave {init}")
    assert "not as root" in refused(hub, "sudo venv/bin/fedweave deploy renew")
    for name, sensors in SENSORS.items():
        options = [f"--modality {sensor}" for sensor in sensors] + ["--light"] * (name == "porch")
        hub(
            f"fedweave deploy add-node {name} --data /srv/data/samples.csv --weights "
            f"--wheels --platform {os.uname().machine} {' '.join(options)}"
        )
        send_bundle(hosts, name)
    hub("mv home.yaml /tmp; ln -s /tmp/home.yaml")
    assert "cannot use /home/pi/home.yaml" in refused(hub, "sudo fleet/install.sh")
    hub("mv /tmp/home.yaml home.yaml")
    hub("sudo fleet/install.sh")
    wait_for(hosts, lambda facts: facts["supervised"])
    hub("fedweave doctor")


def test_wheels_for_another_machine_are_refused(hosts):
    porch = hosts.porch
    assert "--platform " in refused(porch, "sudo linux32 porch/install.sh")
    porch("sed 's/wanted=3.11/wanted=3.12/' porch/install.sh > porch/other.sh")
    assert "--python 3.11" in refused(porch, "sudo sh porch/other.sh")
    porch("rm porch/other.sh; test ! -e /etc/systemd/system/fedweave-node.service")


def test_the_devices_are_installed(hosts):
    def install(device):
        said = device(f"sudo {device.name}/install.sh")  # with 32 MB of /tmp
        assert "Compute       CPU" in said and "FAIL" not in said
        assert "render" in device("id fedweave")

    hosts.hall("sed -i '/^allow-embedding-upload/s/false/true/' hall/node.toml")
    on_each_device(hosts, install)
    hosts.hub("rm -r fleet/bundles/hall fleet/bundles/porch")
    megabytes = int(hosts.porch(f"sudo du -sB1MB {HOME}").split()[0])
    print(f"The light node takes {megabytes} MB.")
    assert megabytes <= 500


def test_a_run_outlasts_a_reboot_of_the_server(hosts):
    wait_for(hosts, lambda facts: facts["rounds"] or any(d["sha256"] for d in facts["devices"]))
    hosts.hub.reboot()
    (version,) = wait_for(hosts, settled(1))["versions"]
    assert sorted(version["contributors"]) == sorted(SENSORS)
    assert len(hosts.hub("ls fleet/runs").split()) == 2  # the one run, and `current`


def test_the_device_without_a_camera_got_completions(hosts):
    completion = json.loads(hosts.hub("cat fleet/runs/current/summary.json"))["completion"]
    assert completion["completed"] == completion["missing"] > 10 and not completion["failures"]
    log = hosts.hub("journalctl -u fedweave-completion", "root")
    assert "hall" in log and "kitchen" not in log


def test_each_device_predicts(hosts):
    assert all(on_each_device(hosts, predicts))


def test_a_device_returns_after_a_reboot(hosts):
    hosts.kitchen.reboot()
    assert "fedweave-node.service is active" in hosts.kitchen(DOCTOR)


def test_doctor_sees_what_the_node_sees(hosts):
    """Data under /tmp is hidden from a service, even behind a link in a folder that is not."""
    hall = hosts.hall
    hall("sudo mv /srv/data/*.npy /tmp; sudo ln -s /tmp/*.npy /srv/data")
    hall(f"{AS_NODE} test -r /srv/data/0.npy")
    assert "0.npy" in refused(hall, DOCTOR)
    hall("sudo mv /tmp/*.npy /srv/data")
    hall("sudo mv /srv/data /tmp; sudo ln -s /tmp/data /srv")
    assert "hidden from the service" in refused(hall, DOCTOR.replace("sudo", AS_NODE))
    hall("sudo rm /srv/data; sudo mv /tmp/data /srv")


def test_the_node_can_write_only_its_own_state(hosts):
    found = hosts.kitchen(f"cd /; {AS_NODE} find {HOME} ! -type l -writable -prune -printf '%P\n'")
    assert set(found.split()) == {
        *("state", "flwr", ".cache", "weights", "node.key", "completion.token")
    }


def test_a_bundle_that_the_node_can_write_is_refused(hosts):
    porch = hosts.porch
    porch("sudo cp -a porch /srv; sudo chmod 755 /srv/porch")
    porch("sudo chown fedweave /srv/porch/requirements.txt")
    assert "can change /srv/porch/requirements.txt" in refused(porch, "sudo /srv/porch/install.sh")
    porch("sudo rm -r /srv/porch")


def test_a_failed_upgrade_leaves_the_node_running(hosts):
    hall = hosts.hall
    before = hall(MAIN_PID), hall(KEPT), hall(f"sudo ls -A {HOME}")
    hall("echo damage >> $(echo hall/wheels/fedweave-*.whl)")
    assert "Nothing was replaced" in refused(hall, "sudo hall/install.sh")
    assert (hall(MAIN_PID), hall(KEPT), hall(f"sudo ls -A {HOME}")) == before
    assert predicts(hall)


def upgrade(hosts, device):
    """The hall takes the way of a device with internet, with the server's wheels for an index."""
    name, options, variables = device.name, "--port 9100", ""
    if name == "hall":
        device.receive(hosts.hub.path("/srv/wheels"), "/srv/wheels")
        options += " --no-wheels"
        variables = "PIP_NO_INDEX=1 UV_OFFLINE=1 UV_FIND_LINKS=/srv/wheels"
    device(f"echo '# mine' | sudo tee -a {HOME}/node.toml")
    device(f"{AS_NODE} sh -c 'cd {HOME}/weights; find . -type f -delete; mkdir mine'")
    before = device(KEPT)
    hosts.hub(f"fedweave deploy add-node {name} --upgrade {options}")
    send_bundle(hosts, name)
    assert "FAIL" not in device(f"sudo {variables} {name}/install.sh")
    assert device(KEPT) == before
    assert "--port 9100" in device("systemctl show -p ExecStart fedweave-node")
    device(f"{AS_NODE} {HOME}/venv/bin/python -Ic 'from fedweave_core.cores import UPGRADED'")
    device(f"sudo test -d {HOME}/weights/mine")
    assert predicts(device)


def test_everything_is_upgraded(hosts):
    """The porch is first put as release 0.1.0 left it, and its node then sets traps for root."""
    hub, porch = hosts.hub, hosts.porch
    porch(f"sudo cp porch/install.sh porch/fedweave-node.service {HOME}")
    porch(f"sudo chown -R fedweave: {HOME}; sudo chmod 700 {HOME}")
    porch.path("/srv/traps.sh").write_text(TRAPS)
    porch(f"cd /; {AS_NODE} sh -e /srv/traps.sh")

    hub("echo 'UPGRADED = True' >> fedweave/fedweave_core/cores.py")
    hub("pip install --quiet --no-deps --force-reinstall ./fedweave")
    hub("fedweave deploy renew && sudo fleet/install.sh")

    on_each_device(hosts, partial(upgrade, hosts))
    porch("test ! -e /root-ran-it")
    assert porch("stat -c %U /etc/shadow /etc/systemd").split() == ["root", "root"]
    assert porch("systemctl show --value -p User fedweave-node").strip() == "fedweave"
    writable = porch(f"cd /; {AS_NODE} find {HOME} ! -type l -writable -prune -printf '%P\n'")
    assert not {"", "venv", "install.sh", "uninstall.sh", "node.toml"} & set(writable.splitlines())
    assert "venv/" not in writable
    porch(f"sudo rm {HOME}/venv.py")


TRAPS = f"""
cd {HOME}
echo 'import os; os.geteuid() or open("/root-ran-it", "w")' |
    tee $(echo venv/lib/*/site-packages)/trap.pth > venv.py
sed -i s/User=fedweave/User=root/ fedweave-node.service
ln -s /etc/systemd .draft
ln -sf /etc/shadow bundle.json
ln -s /etc/shadow state/shadow
# An access list that would give this user every file that is made here later.
python3 -Ic 'import os, struct
entries = [(1, 7, -1), (2, 7, os.getuid()), (4, 5, -1), (16, 7, -1), (32, 5, -1)]
acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
os.setxattr(".", "system.posix_acl_default", acl)'
"""


def test_the_upgraded_fleet_trains_again(hosts):
    wait_for(hosts, settled(1))
    hosts.hub("fedweave deploy refresh")
    versions = wait_for(hosts, settled(2))["versions"]
    assert sorted(versions[-1]["contributors"]) == sorted(SENSORS)


def test_uninstalling_keeps_keys_and_models_unless_asked(hosts):
    hub, kitchen = hosts.hub, hosts.kitchen
    before = kitchen(KEPT)
    kitchen(f"sudo {HOME}/uninstall.sh")
    assert kitchen(KEPT) == before
    kitchen(f"sudo test ! -e {HOME}/venv")
    for device in hosts.devices.values():
        device(f"sudo {HOME}/uninstall.sh --purge")
        device(f"test ! -e {HOME}; test -s /srv/data/samples.csv")
        assert "no such user" in refused(device, "id fedweave")

    kept = "sha256sum fleet/*.key fleet/fleet.json fleet/versions/*/model.safetensors"
    before = hub(kept)
    hub("sudo fedweave-uninstall-server")
    assert hub(kept) == before
    for host in (hub, *hosts.devices.values()):
        assert not host("find /etc/systemd /usr/local/sbin -name 'fedweave*'")
        assert not host("systemctl list-units --no-legend --state=running 'fedweave*'")
