"""Network namespaces with a cable and a modem between them, and no route to anywhere else."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from fedweave.deployment.server import find_nginx

SERVER_ADDRESS = "192.0.2.1"
NEEDS_A_CABLE = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not find_nginx() or not shutil.which("ip"),
        reason="needs root, nginx and iproute2",
    ),
]


def sh(command):
    return subprocess.check_output(command.split())


class Cable:
    """From the server's namespace to that of one device in the field."""

    def __init__(self):
        names = (f"fw-{place}-{secrets.token_hex(4)}" for place in ("hub", "modem", "field"))
        self.server, self.modem, self.field = names

    @classmethod
    @contextmanager
    def laid(cls):
        self = cls()
        with ExitStack() as stack:
            for namespace in (self.server, self.modem, self.field):
                sh(f"ip netns add {namespace}")
                stack.callback(sh, f"ip netns delete {namespace}")
                sh(f"ip -n {namespace} link set lo up")
            sh(f"ip -n {self.modem} link add name span up type bridge")
            ends = {"hub": (self.server, SERVER_ADDRESS), "field": (self.field, "192.0.2.2")}
            for port, (end, address) in ends.items():
                sh(f"ip -n {self.modem} link add {port} type veth peer name cable netns {end}")
                sh(f"ip -n {self.modem} link set {port} up master span")
                sh(f"ip -n {end} address add {address}/24 dev cable")
                sh(f"ip -n {end} link set cable up")
            yield self

    def place(self, fleet, remote):
        """Put the device `remote` in the field, and all else beside the server."""
        for name, service in fleet.services.items():
            namespace = self.field if name == remote else self.server
            service.command[:0] = [shutil.which("ip"), "netns", "exec", namespace]

    def throttle(self, rate):
        """Both ways, behind as long a queue as a poor modem has."""
        queue = f"tbf rate {rate} burst 4k limit 1m"
        for port in ("hub", "field"):
            sh(f"tc -n {self.modem} qdisc replace dev {port} root {queue}")

    def cut(self):
        sh(f"ip -n {self.field} link set cable down")

    def mend(self):
        sh(f"ip -n {self.field} link set cable up")

    @property
    def uploaded(self):
        """The bytes that have reached the server."""
        (end,) = json.loads(sh(f"ip -n {self.server} -json -stats link show cable"))
        return end["stats64"]["rx"]["bytes"]
