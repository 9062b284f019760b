"""Fresh Debian hosts under systemd-nspawn, on a network of their own with no way out."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil

from fedweave.deployment.wheels import GLIBC_MINOR, resolve
from fedweave.flower.app_bundle import project_files
from fedweave.flower.process_guard import guarded

CACHE = platformdirs.user_cache_path("fedweave-tests")
PACKAGES = "systemd,systemd-sysv,dbus,sudo,python3,python3-venv,nginx"
# Of the `completion` extra. The default models do without these.
NOT_ON_THE_SERVER = ("fedweave", "onnxscript", "timm", "torchvision", "transformers")
PROFILE = """
export PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv/wheels HF_HUB_OFFLINE=1
. ~/venv/bin/activate
"""

# Each host has its own control group, mounts and network. Status 133 asks for a reboot.
BOOT = """
for group in $GROUPS_OF_HOST; do echo $$ > "$group/cgroup.procs"; done
mount -t tmpfs tmpfs /run
mount -t overlay overlay -o "lowerdir=$1,upperdir=$PWD/changes,workdir=$PWD/work" root
echo "$2" > root/etc/hostname
while :; do
    systemd-nspawn -D root --machine "$2" --boot --register=no --keep-unit --console=passive \
        --resolv-conf=off --link-journal=no --tmpfs=/tmp:size=32m,mode=1777 || [ $? != 133 ] ||
        continue
    exit
done
"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def in_root(root, script):
    """Run a script in a root that is not booted."""
    run("unshare", "--net", "chroot", root, "sh", "-ec", script, env={"PATH": "/usr/sbin:/usr/bin"})


def cached(name, key, build):
    """The folder that `build` fills, kept until `key` changes."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:8]}"
    if not folder.exists():
        for stale in CACHE.glob(f"{name}-*"):
            shutil.rmtree(stale)
        CACHE.mkdir(parents=True, exist_ok=True)
        build(draft := CACHE / f"{name}-draft")
        draft.rename(folder)
    return folder


def debian():
    """What a board has when it is new: an account `pi` that may use sudo, and no fedweave."""

    def build(root):
        run("debootstrap", "--variant=minbase", f"--include={PACKAGES}", "bookworm", root)
        in_root(root, "useradd --create-home pi; chmod 700 /home/pi; groupadd -f --system render")
        (root / "etc/sudoers.d/pi").write_text("pi ALL=(ALL) NOPASSWD: ALL\n")

    return cached("debian", PACKAGES, build)


def debian_with_libraries():
    """For the server: the same, with a folder of wheels for an index, and a venv of them."""
    project = tomllib.loads(project_files()["pyproject.toml"].read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    for extra in ("onnx", "image", "text", "completion"):
        lines = project["project"]["optional-dependencies"][extra]
        wanted += [line for line in lines if not line.startswith(NOT_ON_THE_SERVER)]

    def build(root):
        run("cp", "-a", debian(), root)
        machine = os.uname().machine
        pins = [f"{name}==={version}" for name, version in resolve(wanted, machine, "3.11").items()]
        tags = [*(f"manylinux_2_{minor}" for minor in range(GLIBC_MINOR, 4, -1)), "manylinux2014"]
        pip = (sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--only-binary=:all:")
        pip += tuple(f"--platform={tag}_{machine}" for tag in tags)
        run(*pip, "--python-version=3.11", "--dest", root / "srv/wheels", *pins)
        (root / "home/pi/.profile").write_text(PROFILE)
        in_root(root, "runuser -u pi -- python3 -m venv /home/pi/venv")
        in_root(root, "runuser -l pi -c 'pip install --quiet --no-deps /srv/wheels/*.whl'")

    return cached("server", (PACKAGES, wanted, PROFILE), build)


class Host:
    """`keeper` is the process that holds the host's network, and boots it again on request."""

    def __init__(self, name, keeper):
        self.name, self.keeper = name, keeper

    @property
    def init(self):
        for process in psutil.Process(self.keeper).children(recursive=True):
            with suppress(psutil.Error):
                if process.name() == "systemd":
                    return process.pid
        return None

    def path(self, path):
        """Where this machine sees a file of the host's."""
        return Path(f"/proc/{self.init}/root", path.lstrip("/"))

    def attempt(self, script, user="pi"):
        """Type into a login shell."""
        enter = ["nsenter", "--all", "--target", str(self.init), "/usr/sbin/runuser", "-l", user]
        return subprocess.run(
            [*enter, "-c", f"set -e\n{script}"],
            env={"PATH": os.defpath, "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1800,
        )

    def __call__(self, script, user="pi"):
        done = self.attempt(script, user)
        assert done.returncode == 0, f"{self.name}: {script}\n{done.stdout}{done.stderr}"
        return done.stdout

    def receive(self, source, target):
        """What `scp -rp` does, into a fresh `target`."""
        self(f"rm -rf {target}; mkdir -p $(dirname {target})", "root")
        run("cp", "-a", source, self.path(target))
        self(f"chown -R pi: {target}", "root")

    def ip(self, *arguments):
        run("nsenter", "--net", "--target", self.keeper, "ip", *arguments)

    def wait_for_boot(self, but_not=None):
        def is_up():
            state = self.init != but_not and self.attempt("systemctl is-system-running", "root")
            return state and state.stdout.strip() in ("running", "degraded")

        wait_until(is_up, 300, lambda: f"{self.name} did not boot")

    def reboot(self):
        before = self.init
        self.attempt("sudo systemctl reboot")
        self.wait_for_boot(but_not=before)


def wait_until(happened, seconds, explain, pause=1):
    deadline = time.monotonic() + seconds
    while not (result := happened()):
        assert time.monotonic() < deadline, explain()
        time.sleep(pause)
    return result


def _own_control_groups():
    """This process's folder in each hierarchy that systemd keeps its units in."""
    mounts = {m.mountpoint: m for m in psutil.disk_partitions(all=True)}.values()
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, kind, path = line.split(":", 2)
        for mount in mounts:
            is_named = kind == "name=systemd" and kind in mount.opts.split(",")
            if is_named or (not kind and mount.fstype == "cgroup2"):
                yield Path(mount.mountpoint + path)


@contextmanager
def booted(name, root, folder):
    """A host that starts from `root`, and writes its changes to `folder`."""
    for part in ("changes", "work", "root"):
        (folder / part).mkdir(parents=True)
    groups = [own / f"fedweave-{name}-{os.getpid()}" for own in _own_control_groups()]
    environment = {"PATH": os.environ["PATH"], "GROUPS_OF_HOST": " ".join(map(str, groups))}
    command = ["unshare", "--net", "--mount", "sh", "-ec", BOOT, "sh", root, name]
    try:
        for group in groups:
            group.mkdir()
        log = folder.with_suffix(".log")
        with guarded(command, folder=folder, log=log, environment=environment) as guard:
            (keeper,) = wait_until(psutil.Process(guard.pid).children, 60, log.read_text, 0.1)
            host = Host(name, keeper.pid)
            host.wait_for_boot()
            host.ip("link", "set", "lo", "up")
            yield host
    finally:
        for group in groups:
            for inner, _, _ in os.walk(group, topdown=False):
                Path(inner).rmdir()
        shutil.rmtree(folder)


def connect(server, devices, name):
    """Put the hosts on one switch, where the server is called `name`."""
    server.ip("link", "add", "switch", "type", "bridge")
    for device in devices:
        peer = ("peer", "name", "eth0", "netns", device.keeper)
        server.ip("link", "add", device.name, "master", "switch", "up", "type", "veth", *peer)
    for number, host in enumerate([server, *devices], 1):
        link = "switch" if host is server else "eth0"
        host.ip("address", "add", f"10.0.0.{number}/24", "dev", link)
        host.ip("link", "set", link, "up")
        names = f"127.0.0.1 localhost {host.name}\n10.0.0.1 {name}\n"
        host.path("/etc/hosts").write_text(names)
