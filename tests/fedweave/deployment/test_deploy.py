"""The files that `fedweave deploy` generates."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tomllib
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from cryptography import x509
from cryptography.x509 import verification
from typer.testing import CliRunner

from benchmarks.local_fleet import Service
from fedweave.cli import app
from fedweave.deployment import keys, server
from fedweave.deployment.doctor import examine
from fedweave.deployment.record import read_fleet
from fedweave.deployment.versions.store import REPORTS
from fedweave.flower.process_guard import free_port
from fedweave_core.errors import FedweaveError
from fedweave_core.node_config import NodeConfig
from server_app.upkeep.reports import Report, read_reports, update_reports

AWKWARD = 'my "data" 100%h $HOME é;#'


def deploy(*arguments):
    result = CliRunner().invoke(app, ["deploy", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def init(*options):
    return deploy("init", "x.yaml", "--link-port", free_port(), "--port", free_port(), *options)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def covers(host):
    authority, leaf = (
        x509.load_pem_x509_certificate(Path("fleet", name).read_bytes())
        for name in ("ca.crt", "server.crt")
    )
    policy = verification.PolicyBuilder().store(verification.Store([authority]))
    try:
        policy.time(datetime.now(UTC)).build_server_verifier(x509.DNSName(host)).verify(leaf, [])
    except verification.VerificationError:
        return False
    return True


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    (tmp_path / "a 100%h é").mkdir()
    monkeypatch.chdir(tmp_path / "a 100%h é")
    Path("x.yaml").write_text("modalities: {wrist: signal, photo: image}")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_units_pass_systemd_analyze():
    init("--host", "hub.test", "--completion-model", AWKWARD)
    deploy(
        "add-node", "pi", "--data", "/d/s.csv", "--home", f"/opt/{AWKWARD}", "--venv", sys.prefix
    )
    units = sorted(Path("fleet").rglob("*.service"))
    assert len(units) == 5
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_typed_text_stays_text():
    init("--host", "hub.test", "--completion-model", AWKWARD)
    deploy("add-node", "pi", "--data", f"/{AWKWARD}/s.csv", "--home", f"/opt/{AWKWARD}")
    bundle = Path("fleet/bundles/pi")

    node = NodeConfig.parse(tomllib.loads((bundle / "node.toml").read_text()))
    assert node.data == Path(f"/{AWKWARD}/s.csv")
    service = Service(bundle / "fedweave-node.service", Path(), "pi")
    assert service.command[0] == f"/opt/{AWKWARD}/venv/bin/flower-supernode"
    assert AWKWARD in Service(Path("fleet/units/fedweave-completion.service"), Path(), "").command
    # `Service` reads these alike with or without their escapes. systemd does not.
    unit = Path("fleet/units/fedweave-completion.service").read_text()
    assert r'--model "my \"data\" 100%%h $$HOME é;#"' in unit
    assert "%" not in (unit + (bundle / "fedweave-node.service").read_text()).replace("%%", "")
    variables = (bundle / "install.sh").read_text().partition("bundle=")[0]
    shown = subprocess.check_output(["sh", "-c", variables + 'printf %s "$home"'], text=True)
    assert shown == f"/opt/{AWKWARD}"
    compose = yaml.safe_load((bundle / "compose.yaml").read_text())["services"]["node"]
    assert compose["volumes"][1]["source"] == f"/{AWKWARD}".replace("$", "$$")
    assert compose["command"] == service.command[1:]


def test_secrets_are_owner_only_and_stay_where_they_belong():
    init("--host", "hub.test", "--completion-model", "generator")
    deploy("add-node", "pi", "--data", "/d/s.csv", "--modality", "wrist")
    files = contents("fleet")
    private = {path for path, text in files.items() if text.startswith(b"-----BEGIN")}
    private = {path for path in private if b"PRIVATE KEY" in files[path]}
    token = Path("fleet/bundles/pi/completion.token")
    assert set(map(str, private)) == {
        "fleet/ca.key",
        "fleet/server.key",
        "fleet/bundles/pi/node.key",
    }
    for path in [*private, token, Path("fleet"), token.parent]:
        assert not path.stat().st_mode & 0o077
    hashes = json.loads(files[Path("fleet/tokens.json")])
    assert hashes == {"pi": hashlib.sha256(files[token]).hexdigest()}
    node = NodeConfig.parse(tomllib.loads(token.with_name("node.toml").read_text()))
    assert (node.completion_service, node.allow_embedding_upload) == ("hub.test:8444", False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["init", "x.yaml", "--host", "hub.test"], "never overwritten"),
        (["init", "x.yaml", "--fleet", "new", "--host", "https://hub.test"], "scheme or port"),
        (["init", "x.yaml", "--fleet", "new", "--host", "a;\nb"], "not a host name"),
        (["init", "x.yaml", "--fleet", "new", "--host", "h", "--port", "8000"], "port of its own"),
        (["init", "lost.yaml", "--fleet", "new", "--host", "hub.test"], "lost.yaml"),
        (["add-node", "pi", "--data", "s.csv"], "already has a device"),
        (["add-node", "..", "--data", "s.csv"], "cannot be used"),
        (["add-node", "b", "--data", "s.csv", "--modality", "foto"], "Did you mean 'photo'"),
        (["add-node", "b", "--data", "s.csv", "--home", "/a\nUser=root"], "unit file"),
        (["add-node", "b", "--data", "s.csv", "--home", "/a\\"], "unit file"),
        (["add-node", "b", "--data", "s.csv", "--home", "here"], "absolute path"),
        (["add-node", "b", "--data", "s.csv", "--fleet", "new"], "not a fleet folder"),
        (["remove-node", "pie"], "Did you mean 'pi'"),
        (["status"], "link does not answer"),
        (["promote"], "no version yet"),
    ],
)
def test_a_refused_command_changes_nothing(arguments, message):
    init("--host", "hub.test")
    deploy("add-node", "pi", "--data", "s.csv")
    before = contents(".")
    with pytest.raises(FedweaveError, match=message):
        deploy(*arguments)
    assert contents(".") == before


def test_sudo_makes_no_service_for_root(monkeypatch):
    monkeypatch.setenv("LOGNAME", "root")
    monkeypatch.setenv("SUDO_USER", "ada")
    with pytest.raises(FedweaveError, match="without sudo"):
        init("--host", "hub.test")
    assert not Path("fleet").exists()


def test_a_renewal_needs_the_installer_only_for_changed_units(monkeypatch, tmp_path):
    init("--host", "localhost", "--completion-model", "generator")
    monkeypatch.setattr(server, "SYSTEM_UNITS", shutil.copytree("fleet/units", tmp_path / "etc"))
    assert "systemctl restart" in deploy("renew")
    assert "install.sh" in deploy("renew", "--host", "hub.test")


def test_the_scripts_parse_whatever_was_typed():
    init("--host", "hub.test")
    deploy("add-node", "pi", "--data", "s.csv", "--home", f"/opt/it's {AWKWARD}")
    scripts = list(Path("fleet").rglob("*install.sh"))
    assert len(scripts) == 4
    for script in scripts:
        subprocess.run(["sh", "-n", script], check=True)


@pytest.mark.parametrize(("light", "fits"), [(True, True), (False, False)])
def test_doctor_lets_only_a_light_node_have_a_1_gb_board(light, fits, monkeypatch):
    board = SimpleNamespace(total=950e6, available=280e6)
    monkeypatch.setattr("psutil.virtual_memory", lambda: board)
    init("--host", "127.0.0.1")
    deploy("add-node", "pi", "--data", "s.csv", "--modality", "wrist", *["--light"] * light)
    findings = {finding.topic: finding for finding in examine(Path("fleet/bundles/pi"))}
    assert (findings["Memory"].remedy is None) == fits
    assert ("light" in findings["Compute"].fact) == light


def test_a_removed_device_can_return_with_a_new_key():
    init("--host", "hub.test")
    deploy("add-node", "pi", "--data", "s.csv")
    old = read_fleet(Path("fleet")).devices["pi"]
    update_reports("fleet" / REPORTS, dict.fromkeys(["other", "pi"], Report(sha256="1")))
    deploy("remove-node", "pi")
    assert list(read_reports("fleet" / REPORTS)) == ["other"]
    assert json.loads(Path("fleet/tokens.json").read_text()) == {}
    deploy("add-node", "pi", "--data", "s.csv")
    new = read_fleet(Path("fleet")).devices["pi"]
    assert new.public_key != old.public_key and new.token_hash != old.token_hash


def test_renewal_keeps_the_keys_and_covers_new_names():
    init("--host", "hub.test")
    before = contents("fleet")
    assert covers("hub.test") and not covers("new.test")
    deploy("renew", "--host", "new.test")
    assert covers("hub.test") and covers("new.test")
    for name in ("ca.crt", "ca.key", "server.key"):
        assert Path("fleet", name).read_bytes() == before[Path("fleet", name)]


@pytest.mark.parametrize(
    ("options", "address"),
    [
        (["--host", "localhost"], "127.0.0.1"),
        (["--host", "hub.test"], "0.0.0.0"),
        (["--host", "fd00::1"], "[::]"),
        (["--host", "hub.test", "--listen", "10.1.1.1"], "10.1.1.1"),
    ],
)
def test_only_the_proxy_leaves_loopback(options, address):
    init(*options)
    assert f"listen {address}:" in Path("fleet/nginx.conf").read_text()
    assert "--host 127.0.0.1 " in Path("fleet/units/fedweave-link.service").read_text()


def test_the_generated_services_keep_their_guards():
    """The real fleet's tests try some of these out, but are skipped without nginx."""
    init("--host", "hub.test")
    deploy("add-node", "pi", "--data", "s.csv")
    link = Path("fleet/units/fedweave-link.service")
    assert "--enable-supernode-auth" in Service(link, Path(), "").command
    assert re.search(r'^InaccessiblePaths=.*/ca\.key" .*/bundles"$', link.read_text(), re.M)
    proxy = " ".join(Path("fleet/nginx.conf").read_text().split())
    assert "location / { return 403; }" in proxy and "proxy_ssl_verify on;" in proxy
    node = Service(Path("fleet/bundles/pi/fedweave-node.service"), Path(), "").command
    assert node[node.index("--host") + 1] == "127.0.0.1"


def test_doctor_names_each_fault_with_its_remedy(monkeypatch):
    monkeypatch.setattr(keys, "SERVER_DAYS", -0.5)
    init("--host", "127.0.0.1")
    deploy("add-node", "pi", "--data", "/nowhere/s.csv")
    Path("fleet/bundles/pi/node.key").chmod(0o644)

    hub = {finding.topic: finding.remedy for finding in examine(Path())}
    assert "deploy renew" in hub["Certificate"] and "install.sh" in hub["Link"]
    device = {f.topic: f.remedy for f in examine(Path("fleet/bundles/pi")) if f.remedy}
    assert "chmod 600" in device["Secret"]
    assert "fedweave-proxy" in device["Server"]
    assert "/nowhere/s.csv" in device["Data"]
    assert CliRunner().invoke(app, ["doctor"]).exit_code == 1
