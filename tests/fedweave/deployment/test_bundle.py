"""What `add-node` puts into a bundle, the first time and for an upgrade."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from typer.testing import CliRunner

from completion_service.backend import FITTED_FILE
from fedweave.cli import app
from fedweave.deployment.record import read_fleet
from fedweave.flower.process_guard import free_port
from fedweave_core.errors import FedweaveError

BUNDLE = Path("fleet/bundles/pi")
HUB, GRAPH, PICTURES = "huggingface-hub", "onnx onnxruntime", "pillow pillow-heif"
OPTIONAL = {
    *f"{HUB} {GRAPH} {PICTURES} av soxr timm tokenizers torch torchvision transformers".split(),
    *("diffusers", "librosa", "onnxscript", "pip", "ray", "scikit-learn", "seglearn"),
}


def deploy(*arguments):
    result = CliRunner().invoke(app, ["deploy", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def init(modalities, *options, **settings):
    Path("x.yaml").write_text(yaml.safe_dump({"modalities": modalities, **settings}))
    ports = ("--port", free_port(), "--link-port", free_port())
    deploy("init", "x.yaml", "--host", "localhost", *ports, *options)


def add(*options):
    return deploy("add-node", "pi", "--data", "/srv/samples.csv", *options)


def installed():
    lines = (BUNDLE / "requirements.txt").read_text().splitlines()
    return {Requirement(line).name for line in lines} & OPTIONAL


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")


@pytest.mark.parametrize(
    ("modality", "options", "expected"),
    [
        ("signal", "", "torch"),
        ("signal", "--light", ""),
        ("image", "", f"{HUB} {GRAPH} {PICTURES} timm torch torchvision"),
        ("image", "--light --weights", f"{GRAPH} {PICTURES}"),
        ("text", "--light", f"{HUB} {GRAPH} tokenizers"),
        ("video", "--light", f"{HUB} {GRAPH} pillow av soxr"),
        ({"kind": "image", "extractor": "clip"}, "", f"{HUB} {PICTURES} torch transformers"),
        (
            {"kind": "audio", "model": "openai/whisper-tiny"},
            "",
            f"{HUB} av soxr torch transformers",
        ),
        ({"kind": "signal", "model": "/m.onnx"}, "--light", "onnxruntime"),
        (
            {"kind": "audio", "model": "/m.onnx", "options": {"input": "beats"}},
            "--light",
            "av soxr onnxruntime transformers",
        ),
        ({"kind": "audio", "extractor": "/m.py:M"}, "--light --with librosa", "av soxr librosa"),
    ],
)
def test_a_device_installs_what_its_extractors_need(modality, options, expected):
    init({"own": modality, "other": {"kind": "text", "extractor": "bert"}})
    add("--modality", "own", *options.split())
    assert installed() == set(expected.split())


def test_a_light_device_cannot_have_a_head_in_torch():
    Path("head.py").write_text("from models.heads import Head\nclass Mine(Head): pass")
    init({"wrist": "signal"}, head="head.py:Mine")
    with pytest.raises(FedweaveError, match="Mine' needs torch"):
        add("--light")
    add()


def test_a_data_set_without_modalities_is_warned_of(log):
    init({}, dataset="fsdd")
    add()
    assert "lists no `modalities`" in log.text


def test_a_device_without_a_camera_can_ask_for_completions():
    Path("fitted").mkdir()
    modalities = {"photo": "image", "note": "text"}
    init(modalities, "--completion-model", "fitted", completion={"method": "diffusion"})
    with pytest.raises(FedweaveError, match="completion fit"):  # it may be Stable Diffusion
        add("--modality", "note", "--light")
    add("--modality", "note")
    assert "transformers" in installed()
    Path("fitted", FITTED_FILE).touch()
    add("--upgrade", "--weights", "--light")
    assert installed() == {"onnx", "onnxruntime", "tokenizers"}
    assert len(list(BUNDLE.glob("weights/*/model.safetensors"))) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("b --data s.csv --light", "'wrist' needs torch"),
        ("b --data s.csv --wheels", "Cannot find wheels"),
        ("b --data s.csv --platform x86_64", "add --wheels"),
        ("b --data s.csv --wheels --platform armv7l", "'aarch64' or 'x86_64'"),
        ("b --data s.csv --wheels --python 3.10", "as in 3.11"),
        ("b --data s.csv --with=--index-url=x", "expected a package"),
        ("b --data s.csv --venv /opt/fedweave", "cannot hold --home"),
        ("b", "Give --data"),
        ("pie --upgrade", "Did you mean 'pi'"),
        ("pi --upgrade --wheels", "Cannot find wheels"),
    ],
)
def test_a_refused_bundle_changes_nothing(arguments, message):
    init({"wrist": {"kind": "signal", "model": "/lstm.safetensors"}})
    add()
    before = contents("fleet")
    with pytest.raises(FedweaveError, match=message):
        deploy("add-node", *arguments.split())
    assert contents("fleet") == before and list(BUNDLE.parent.iterdir()) == [BUNDLE]


def test_an_upgrade_keeps_the_key_the_options_and_the_devices_own_files():
    init({"wrist": "signal", "photo": "image"})
    add("--light", "--modality", "wrist", "--user", "sensor")
    assert "MALLOC_MMAP_THRESHOLD_" in (BUNDLE / "fedweave-node.service").read_text()
    (BUNDLE / "node.toml").write_text("edited")
    before, member = contents(BUNDLE), read_fleet(Path("fleet")).devices["pi"]
    (BUNDLE / "source/outdated.py").touch()
    (BUNDLE / "install.sh").write_text("outdated")
    deploy("add-node", "pi", "--upgrade")
    assert contents(BUNDLE) == before

    shutil.rmtree(BUNDLE)
    said = deploy("add-node", "pi", "--upgrade", "--no-light")
    assert "node.toml" in said and "private key" not in said and installed() == {"torch"}
    left_out = {path.name for path in before.keys() - contents(BUNDLE).keys()}
    assert left_out == {"node.key", "completion.token", "node.toml"}
    now = read_fleet(Path("fleet")).devices["pi"]
    assert (now.public_key, now.token_hash) == (member.public_key, member.token_hash)
    assert now.setup == member.setup | {"light": False}


def test_a_device_of_the_first_release_needs_its_options_once():
    init({"wrist": "signal"})
    add()
    record = json.loads(Path("fleet/fleet.json").read_text())
    del record["devices"]["pi"]["setup"]
    Path("fleet/fleet.json").write_text(json.dumps(record))
    with pytest.raises(FedweaveError, match="Give them again"):
        deploy("add-node", "pi", "--upgrade")
    add("--upgrade", "--light")
    deploy("add-node", "pi", "--upgrade")
    assert installed() == set()


def test_compose_sees_only_its_own_variables_and_a_build_sees_no_secret():
    init({"wrist": "signal"})
    add()
    assert "$(" not in (BUNDLE / "compose.yaml").read_text().replace("$$", "")
    rules = (BUNDLE / ".dockerignore").read_text().splitlines()[1:]
    assert rules == ["*", "!requirements.txt", "!source", "!wheels"]
