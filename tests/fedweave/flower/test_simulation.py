"""Runs through Flower's simulation, as whole commands."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

import fedweave
from fedweave.flower.app_bundle import copy_project
from fedweave.flower.local_superlink import private_environment, simulation_size
from fedweave.flower.process_guard import free_port, guarded, is_listening
from fedweave_core.errors import RunError
from fedweave_core.quiet import QUIET_ENVIRONMENT

SHORT = {"rounds": 3, "start": "random"}
ASSIGNMENTS = [part for key, value in SHORT.items() for part in ("--set", f"{key}={value}")]
SCRIPTS = Path(sysconfig.get_path("scripts"))


@pytest.fixture(scope="module")
def in_process(tmp_path_factory):
    return fedweave.run(out=tmp_path_factory.mktemp("reference") / "run", **SHORT).folder


@pytest.fixture
def short_folder():
    """Ray's socket paths do not fit below pytest's folders."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def proxy_variables():
    """They name a proxy that nothing may call."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"127.0.0.1:{proxy.getsockname()[1]}"
        yield dict.fromkeys(("http_proxy", "HTTPS_PROXY", "grpc_proxy"), f"http://{address}") | {
            "no_proxy": "",
            "NO_PROXY": "",
        }
        assert not select.select([proxy], [], [], 0)[0]


def assert_agree(first, second):
    ours, theirs = (load_file(run / "model.safetensors") for run in (first, second))
    assert ours.keys() == theirs.keys()
    for name, weights in ours.items():
        np.testing.assert_allclose(weights, theirs[name], rtol=1e-3, atol=1e-4, err_msg=name)
    scores = [json.loads((run / "summary.json").read_text())["macro_f1"] for run in (first, second)]
    assert scores[0] == pytest.approx(scores[1], abs=0.005)


def wait_for(happened, seconds=180):
    deadline = time.monotonic() + seconds
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Command:
    """`fedweave run --on local`, with no activated environment, and all that it ever started."""

    def __init__(self, folder, *arguments, script=SCRIPTS / "fedweave", **variables):
        self.log, self.started = folder / "command.log", set()
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, script, "run", "--on", "local", "--out", "run", *arguments],
                cwd=folder,
                env=os.environ | {"PATH": os.defpath} | variables,
                stdout=output,
                stderr=output,
            )

    def has_ended(self):
        with suppress(psutil.NoSuchProcess):
            self.started.update(psutil.Process(self.process.pid).children(recursive=True))
        return self.process.poll() is not None

    def finish(self):
        wait_for(self.has_ended)
        return self.process.returncode, self.log.read_text()

    def survivors(self):
        alive = []
        for process in self.started:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive


def install(source, target):
    """Install only fedweave itself; its dependencies are borrowed from this environment."""
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return {"script": target / "bin/fedweave", "PYTHONPATH": str(target)}


def test_an_installed_wheel_agrees_with_the_run_in_process(tmp_path, in_process, proxy_variables):
    copy_project(tmp_path / "source")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=tmp_path / "source", check=True)
    shutil.rmtree(tmp_path / "source")
    installed = install(*tmp_path.glob("*.whl"), tmp_path / "site")
    (tmp_path / "models.py").write_text("raise SystemExit('the working directory was imported')")

    command = Command(tmp_path, *ASSIGNMENTS, **installed, **proxy_variables)
    code, log = command.finish()
    assert code == 0, log
    assert len(command.started) > 4 and not command.survivors()
    assert_agree(tmp_path / "run", in_process)

    (tmp_path / "x.yaml").write_text("modalities: {wrist: signal}")
    for arguments in ("init x.yaml --host localhost", "add-node pi --data s.csv"):
        subprocess.run(
            [sys.executable, installed["script"], "deploy", *arguments.split(), "--port", "8001"]
            + ["--link-port", str(free_port())] * arguments.startswith("init"),
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": installed["PYTHONPATH"]},
            check=True,
        )
    assert (tmp_path / "fleet/bundles/pi/source/pyproject.toml").exists()


@pytest.mark.slow
def test_an_install_from_git_runs_the_demo(tmp_path):
    installed = install(f"git+{Path(__file__).parents[3].as_uri()}", tmp_path / "site")
    code, log = Command(tmp_path, **installed).finish()
    assert code == 0, log
    assert json.loads((tmp_path / "run/summary.json").read_text())["macro_f1"] >= 0.85


def test_a_failed_run_exits_non_zero_and_leaves_nothing(tmp_path):
    command = Command(tmp_path, "--set", "data=lost.csv", "--set", "modalities={wrist: signal}")
    code, log = command.finish()
    assert code == 1
    assert "Error: " in log and "lost.csv" in log and "Traceback" not in log
    assert command.started and not command.survivors()


def test_a_client_app_that_crashes_ends_the_run_at_once(tmp_path):
    (tmp_path / "broken.py").write_text(
        "from models.extractors import Extractor\n"
        "class Broken(Extractor):\n"
        "    def features(self, cell):\n"
        "        raise KeyError('a bug of its own')\n"
    )
    modalities = f"modalities={{acc: {{kind: signal, extractor: '{tmp_path}/broken.py:Broken'}}}}"
    code, log = Command(tmp_path, "--set", "dataset=watch", "--set", modalities).finish()
    assert code == 1
    assert "a bug of its own" in log.rpartition("Error: The simulation's ClientApp failed")[2]
    assert "join-timeout" not in log


@pytest.mark.parametrize(
    "how",
    [
        signal.SIGKILL,
        *(pytest.param(s, marks=pytest.mark.slow) for s in (signal.SIGINT, signal.SIGTERM)),
    ],
)
def test_an_interrupted_run_leaves_nothing(tmp_path, how):
    command = Command(tmp_path, "--set", "rounds=100000")
    try:
        wait_for(lambda: command.has_ended() or "devices," in command.log.read_text())
        (guard,) = psutil.Process(command.process.pid).children()
        home = Path(guard.cwd())
    finally:
        command.process.send_signal(how)
    assert command.finish()[0] != 0
    wait_for(lambda: not command.survivors(), 20)
    assert not home.exists()


@contextmanager
def ray_head(home):
    port = free_port()
    command = ["ray", "start", "--head", "--block", "--include-dashboard=false", "--num-cpus=1"]
    command += ["--node-ip-address=127.0.0.1", f"--port={port}"]
    log = home / "ray.log"
    environment = private_environment(home) | {"PYTHONUNBUFFERED": "1"}
    with guarded(command, folder=home, log=log, environment=environment) as guard:
        wait_for(lambda: "Ray runtime started" in log.read_text())
        yield f"127.0.0.1:{port}", psutil.Process(guard.pid)


def test_a_separately_started_ray_head_does_the_training(tmp_path, short_folder, in_process):
    with ray_head(short_folder) as (address, head):
        command, actors = Command(tmp_path, *ASSIGNMENTS, RAY_ADDRESS=address), set()

        def has_ended():
            for process in head.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    actors.update(word for word in process.cmdline() if "ClientAppActor" in word)
            return command.has_ended()

        wait_for(has_ended)
        code, log = command.finish()
        assert code == 0, log
        assert actors and not command.survivors()
        assert is_listening(int(address.rpartition(":")[2]))
    assert_agree(tmp_path / "run", in_process)


def test_plain_flwr_run_works_offline_on_two_nodes(
    tmp_path, short_folder, in_process, proxy_variables
):
    copy_project(tmp_path / "checkout")
    environment = private_environment(short_folder) | {"UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
    environment |= proxy_variables
    del environment["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"]
    environment["FLWR_LOCAL_SUPERLINK_HTTP_API_PORT"] = str(free_port())
    config = f'rounds=3 start="random" out="{tmp_path / "run"}"'
    log = tmp_path / "flwr.log"
    command = ["flwr", "run", ".", "--stream", "-c", config]
    with guarded(command, folder=tmp_path / "checkout", log=log, environment=environment) as guard:
        guard.wait(180)
    assert "2 simulated SuperNodes" in log.read_text()
    assert (tmp_path / "run/summary.json").exists(), log.read_text()
    assert_agree(tmp_path / "run", in_process)


@pytest.mark.parametrize("script", ["flwr", "ray", "ray/dashboard/dashboard.py", "other.py"])
def test_the_environment_is_quiet_for_flower_and_ray_alone(tmp_path, script):
    """Stand-ins with those commands' names report what the real ones would see."""
    path = tmp_path / script
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "import json, os, sys\n"
        "assert 'fedweave_core' not in sys.modules\n"
        "print(json.dumps(dict(os.environ)))"
    )
    seen = json.loads(subprocess.check_output([sys.executable, path], env={"HOME": str(tmp_path)}))
    missing = QUIET_ENVIRONMENT.keys() - seen.keys()
    expected = {"flwr": set(), "ray": {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}}
    assert missing == expected.get(script, QUIET_ENVIRONMENT.keys())
    assert Path(seen["HOME"], "ray_bootstrap_config.yaml").exists() == ("dashboard" in script)


def test_the_link_waits_for_its_database(tmp_path):
    (tmp_path / "flower-superlink").write_text(
        "from flwr.supercore.object_store.sql_object_store import SqlObjectStore\n"
        "(store := SqlObjectStore('link.db')).initialize()\n"
        "print(store.query('PRAGMA busy_timeout'))"
    )
    command = [sys.executable, "flower-superlink"]
    assert b"25000" in subprocess.check_output(command, cwd=tmp_path, env={"HOME": str(tmp_path)})


def test_many_cpus_get_few_actors(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128))
    size = simulation_size()
    assert size["init_args_num_cpus"] // size["client_resources_num_cpus"] == 4


def test_an_absent_ray_head_is_named(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    with pytest.raises(RunError, match="No Ray head answers"):
        simulation_size()


def test_an_unknown_connection_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    with pytest.raises(RunError, match="'prodd' not found"):
        fedweave.run(on="prodd")
