"""Debian's Python for aarch64 under qemu. It needs no binfmt handler."""

import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs

QEMU = "qemu-aarch64-static"
# A Raspberry Pi 4's. ONNX Runtime crashes on an x86 machine's own.
CPUINFO = """processor\t: 0
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""
# A node gives each message's process 30 s to start, which emulation on a busy machine misses.
PATIENCE = (
    "import sys; 'flower-supernode' in ''.join(sys.orig_argv[1:2]) and setattr("
    "__import__('importlib').import_module('flwr.supercore.corestate.in_memory_corestate'), "
    "'HEARTBEAT_DEFAULT_INTERVAL', 900)\n"
)


def arm_root():
    """Debian 12's libraries and Python, kept between runs."""
    root = platformdirs.user_cache_path("fedweave-tests", ensure_exists=True) / "bookworm-arm64"
    if root.exists():
        return root
    with tempfile.TemporaryDirectory(dir=root.parent) as work:
        fetched, unpacked, draft = (Path(work, name) for name in ("fetched", "unpacked", "draft"))
        command = ["debootstrap", "--arch=arm64", "--variant=minbase", "--download-only"]
        command += ["--include=python3,libstdc++6", "bookworm", fetched]
        subprocess.run(command, check=True)
        for package in fetched.glob("var/cache/apt/archives/*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, unpacked], check=True)
        # qemu prefers any path that exists here, so /etc, /tmp and the like stay out.
        (draft / "proc").mkdir(parents=True)
        (draft / "proc/cpuinfo").write_text(CPUINFO)
        for name in ("lib", "usr"):
            (unpacked / name).rename(draft / name)
        draft.rename(root)
    return root


def install_on_arm(bundle, venv):
    """Make an emulated environment, in which pip installs the bundle's wheels and no others."""
    root, python = arm_root(), venv / "bin/python"
    python.parent.mkdir(parents=True)
    (venv / "pyvenv.cfg").write_text(
        f"home = {root}/usr/bin\ninclude-system-site-packages = false\n"
    )
    # With this script as `sys.executable`, the processes that Flower starts are emulated too.
    emulator = shlex.join([shutil.which(QEMU), "-cpu", "cortex-a72", "-L", str(root)])
    program = shlex.quote(f"{root}/usr/bin/python3.11")
    python.write_text(f'#!/bin/sh\nexec {emulator} -0 "$0" {program} "$@"\n')
    python.chmod(0o755)
    command = [sys.executable, "-m", "pip", "--isolated", "--python", python, "install", "--quiet"]
    command += ["--no-index", "--no-deps", "--require-hashes", "--find-links", "wheels"]
    # Compiling all of torch takes long under emulation. Imports compile what is used.
    subprocess.run([*command, "--no-compile", "-r", "requirements.txt"], cwd=bundle, check=True)
    (venv / "lib/python3.11/site-packages/patience.pth").write_text(PATIENCE)
    return python
