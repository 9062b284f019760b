"""Proxies in the environment, IPv6 beside IPv4, and the system's names."""

import json
import os
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from benchmarks.local_fleet import Service
from fedweave.deployment.record import FleetRecord
from fedweave.deployment.server import create_fleet, find_nginx, renew
from fedweave.flower.process_guard import free_port, is_listening
from fedweave_core.quiet import proxy_exemptions


@pytest.fixture
def serve():
    """Starts a server that answers every request with a word, and returns its HOST:PORT."""
    servers = []

    def start(word):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(word.encode())

        servers.append(server := HTTPServer(("127.0.0.1", 0), Handler))
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return f"127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize(
    ("script", "first_line", "variable"),
    [("own.py", "import fedweave", "http_proxy"), ("flower-supernode", "", "ALL_PROXY")],
)
def test_only_downloads_go_through_a_proxy(tmp_path, serve, script, first_line, variable):
    """The second script stands in for a service's command."""
    urls = [f"http://{serve('direct')}/", "http://hub.invalid/weights"]
    (tmp_path / script).write_text(
        f"{first_line}\nimport httpx, json\nprint(json.dumps([httpx.get(u).text for u in {urls}]))"
    )
    environment = {variable: f"http://{serve('proxy')}", "NO_PROXY": "intranet.test"}
    said = subprocess.check_output([sys.executable, tmp_path / script], env=environment)
    assert json.loads(said) == ["direct", "proxy"]


@pytest.mark.parametrize("scheme", ["socks", "socks5"])
def test_a_socks_proxy_is_passed_by_too(serve, scheme):
    code = f"import fedweave, httpx; print(httpx.get('http://{serve('direct')}/').text)"
    environment = {"all_proxy": f"{scheme}://{serve('proxy')}"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"direct\n"


def test_the_users_own_exemptions_stay():
    def exempt(**variables):
        return proxy_exemptions({"https_proxy": "http://proxy.test", **variables})["no_proxy"]

    assert exempt(NO_PROXY="a.test, localhost") == "a.test,localhost,127.0.0.1,::1"
    assert exempt(no_proxy="*") == "*"
    assert proxy_exemptions({"HOME": "/"}) == {}


def new_fleet(folder):
    (experiment := folder / "x.yaml").write_text("modalities: {wrist: signal}")
    ports = {"port": free_port(), "link_port": free_port()}
    fleet = FleetRecord(experiment=experiment, hosts=["192.0.2.1"], user="root", **ports)
    create_fleet(folder / "fleet", fleet)
    return fleet


def test_a_server_without_ipv6_keeps_to_ipv4(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: False)
    fleet = new_fleet(tmp_path)
    renew(tmp_path / "fleet", ["fd00::1"])
    assert f"listen 0.0.0.0:{fleet.port} ssl;" in (tmp_path / "fleet/nginx.conf").read_text()


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
@pytest.mark.parametrize("later", [[], ["hub.test"]])
def test_an_ipv6_address_is_served_beside_ipv4(tmp_path, later):
    fleet = new_fleet(tmp_path)
    renew(tmp_path / "fleet", ["fd00::1"])
    renew(tmp_path / "fleet", later)
    listen = f"listen [::]:{fleet.port} ssl ipv6only=off;"
    assert listen in (tmp_path / "fleet/nginx.conf").read_text()


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0 or not find_nginx(), reason="needs root and nginx")
def test_the_proxy_answers_on_both(tmp_path):
    """In a network namespace of its own, as it listens on every address."""
    fleet = new_fleet(tmp_path)
    renew(tmp_path / "fleet", ["fd00::1"])
    proxy = Service(tmp_path / "fleet/units/fedweave-proxy.service", tmp_path, "proxy")
    check = f"""if True:
        import subprocess, time
        from {is_listening.__module__} import is_listening
        subprocess.run("ip link set lo up".split(), check=True)
        nginx = subprocess.Popen({proxy.command})
        time.sleep(3)
        print([is_listening({fleet.port}, host) for host in ("127.0.0.1", "::1")])
        nginx.terminate()
        nginx.wait()
    """
    command = ["unshare", "--net", sys.executable, "-c", check]
    assert subprocess.check_output(command, cwd=proxy.folder, text=True) == "[True, True]\n"


def test_the_completion_client_resolves_names_as_the_system_does():
    code = "import os, client_app.completion.client; print(os.environ['GRPC_DNS_RESOLVER'])"
    assert subprocess.check_output([sys.executable, "-c", code], env={}) == b"native\n"
