"""The warm worker, as real processes, around a stand-in for the node's logic."""

import json
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import client_app
import fedweave_core

NODE = """
import json, os, pathlib

def holds_data():
    return True

def is_busy():
    return pathlib.Path("busy").exists()

def serve(request, node_config):
    if request == b"die":
        os._exit(9)
    return json.dumps([VERSION, os.getpid(), len(request), node_config["name"]]).encode()
"""
MESSAGE_PROCESS = """
import json, sys
sys.path.insert(0, sys.argv[1])
from client_app.worker.caller import call_worker
print(call_worker(sys.stdin.buffer.read(), json.loads(sys.argv[2])).decode())
assert not {"torch", "pandas", "pydantic", "numpy"} & set(sys.modules)
"""


class Device:
    def __init__(self, folder):
        self.folder = folder
        self.state = folder / ("too-long-for-a-socket-path-" * 5)
        self.workers = []

    def install(self, version, idle=60):
        app = self.folder / version
        for package, modules in (
            (client_app, ["__init__", "worker/__init__", "worker/caller", "worker/loop"]),
            (fedweave_core, ["__init__", "errors"]),
        ):
            for module in modules:
                target = app / package.__name__ / f"{module}.py"
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(package.__file__).parent / f"{module}.py", target)
        (app / "client_app/node.py").write_text(f"VERSION = {version!r}\n{NODE}")
        loop = app / "client_app/worker/loop.py"
        loop.write_text(loop.read_text().replace("IDLE_SECONDS = ", f"IDLE_SECONDS = {idle} or "))

    def send(self, version, request=b"", name="pi"):
        config = json.dumps({"name": name, "state-dir": str(self.state)})
        output = self.folder / "output"
        with output.open("w") as file:
            done = subprocess.run(
                [sys.executable, "-c", MESSAGE_PROCESS, self.folder / version, config],
                input=request,
                stdout=file,
                stderr=file,
                cwd=self.folder,
                timeout=60,
            )
        if done.returncode:
            raise RuntimeError(output.read_text().splitlines()[-1])
        answered_by, pid, length, seen_name = json.loads(output.read_text())
        self.workers.append(psutil.Process(pid))
        assert (answered_by, length, seen_name) == (version, len(request), name)
        return self.workers[-1]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def ends(process):
    deadline = time.monotonic() + 30
    while is_alive(process) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not is_alive(process)


@pytest.fixture
def device(tmp_path):
    device = Device(tmp_path)
    device.install("one")
    yield device
    for worker in filter(is_alive, device.workers):
        worker.kill()


def test_one_worker_outlives_the_messages_behind_an_owner_only_socket(device):
    assert device.send("one") == device.send("one", bytes(20_000_000))
    (socket,) = device.state.rglob("*.sock")
    assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700


def test_each_device_has_its_own_worker(device):
    first, second = device.send("one", name="a"), device.send("one", name="b")
    assert first != second and is_alive(first)


def test_new_code_ends_the_old_worker(device):
    device.install("two")
    old = device.send("one")
    assert device.send("two") != old
    assert ends(old)


def test_a_killed_worker_is_replaced(device):
    first = device.send("one")
    first.kill()
    assert device.send("one") != first


def test_a_worker_that_keeps_dying_is_reported(device):
    with pytest.raises(RuntimeError, match="died twice"):
        device.send("one", b"die")


def test_an_idle_worker_exits_but_not_while_it_prepares(device):
    device.install("brief", idle=0.1)
    (device.folder / "busy").touch()
    worker = device.send("brief")
    time.sleep(0.5)
    assert is_alive(worker)
    (device.folder / "busy").unlink()
    assert ends(worker)
