import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from client_app.completion import client as completion_client
from client_app.completion.client import Route
from client_app.completion.training_data import complete
from client_app.data.extraction import extract_features
from completion_service.loading import load_backend
from completion_service.server import Endpoint, serving
from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.errors import SettingsError
from fedweave_core.modality import Modality
from fedweave_core.node_config import NodeConfig
from fedweave_core.samples import SampleTable
from fedweave_core.settings import Settings
from server_app.scores.printed import describe
from tests.toy import RealFleet, round_of

MODALITIES = {"photo": Modality(kind="vector"), "note": Modality(kind="vector")}
SIMULATED = NodeConfig()


def table_of(notes, photos=None):
    cells = {
        "note": [note and np.float32(note) for note in notes],
        "photo": [photo and np.float32(photo) for photo in photos or [None] * len(notes)],
    }
    return SampleTable(MODALITIES, cells, ["a"] * len(notes), ["train"] * len(notes))


def completed(table, node=SIMULATED, rows=None, **options):
    block = {"method": "diffusion", "image": "photo", "text": "note", **options}
    rows = range(len(table)) if rows is None else rows
    settings = Settings.parse({"completion": block, "modalities": MODALITIES})
    return complete(extract_features(table, rows), table, rows, settings, node)


class Service:
    """A loopback service that records its batches, and calls `before` ahead of each."""

    def __init__(self, fitted):
        self.backend = load_backend(None, str(fitted))
        self.batches, self.before = [], lambda: None
        real = self.backend.complete

        def recording(method, embeddings, seeds, wanted):
            self.batches.append(embeddings)
            self.before()
            return real(method, embeddings, seeds, wanted)

        self.backend.complete = recording
        self.running = ExitStack()
        self.address = self.running.enter_context(serving(self.backend, Endpoint("127.0.0.1:0")))


@pytest.fixture
def service(fitted, monkeypatch):
    monkeypatch.setattr(completion_client, "ATTEMPTS", 2)
    service = Service(fitted)
    with service.running:
        yield service


def test_only_rows_with_a_text_and_no_image_are_filled_and_marked(service):
    table = table_of([[1, -1], [9, 9], None], [None, [7, 8, 9], None])
    features = completed(table, method="linear", service=service.address)
    assert features.present["photo"].tolist() == [True, True, False]
    assert features.completed["photo"].tolist() == [True, False, False]
    expected = [[2, -1, 5], [7, 8, 9], [0, 0, 0]]
    np.testing.assert_allclose(features.values["photo"], expected, atol=0.25)
    assert [batch.tolist() for batch in service.batches] == [[[1, -1]]]


def test_mean_fill_uploads_nothing_of_the_text(service):
    features = completed(table_of([[1, 2], [3, 4]]), method="mean", service=service.address)
    assert features.completed["photo"].all()
    assert [batch.tolist() for batch in service.batches] == [[[0, 0]]]


def test_completions_are_asked_for_once_and_do_not_depend_on_the_node(
    service, tmp_path, monkeypatch
):
    table = table_of([[1, 0]] * 300)
    whole = completed(table, service=service.address).values["photo"]
    assert len(np.unique(whole, axis=0)) == 300
    assert (completed(table, service=service.address).values["photo"] == whole).all()
    assert [len(batch) for batch in service.batches] == [256, 44]

    monkeypatch.setenv("FEDWEAVE_CACHE", str(tmp_path / "another node"))
    share = completed(table, rows=[299, 5], service=service.address).values["photo"]
    np.testing.assert_allclose(share, whole[[299, 5]], atol=1e-3)


def test_another_method_or_model_reuses_no_completion(service):
    table = table_of([[1, 0]])
    completed(table, service=service.address)
    completed(table, method="linear", service=service.address)
    assert len(service.batches) == 2
    service.backend.description.model_id = "fitted again"
    completed(table, method="linear", service=service.address)
    assert len(service.batches) == 3


def test_a_killed_service_leaves_masks_and_the_finished_completions(
    fitted, service_process, monkeypatch, caplog
):
    monkeypatch.setattr(completion_client, "ATTEMPTS", 2)
    table, real = table_of([[i, 0] for i in range(300)]), completion_client.Client.complete
    with service_process("--model", fitted) as (process, address):

        def then_kill(*arguments):
            replies = real(*arguments)
            process.kill()
            process.wait()
            return replies

        monkeypatch.setattr(completion_client.Client, "complete", then_kill)
        for _ in ("dies midway", "is down from the start"):
            caplog.clear()
            assert completed(table, service=address).present["photo"].sum() == 256
            assert "Training goes on with 44 images masked" in caplog.text


def test_a_service_that_was_never_up_leaves_masks(service, caplog):
    service.running.close()
    assert not completed(table_of([[1, 2]]), service=service.address).present["photo"].any()
    assert "1 images masked" in caplog.text


def test_the_time_limit_ends_the_wait(service, caplog):
    service.before = lambda: time.sleep(0.6)
    features = completed(table_of([[1, 2]]), service=service.address, time_limit=0.3)
    assert not features.present["photo"].any()
    assert "time-limit" in caplog.text


@pytest.mark.parametrize("reply", [[1.0, 2.0], [1.0] * 4])
def test_misshapen_features_are_not_trained_on(service, reply, caplog):
    service.backend.complete = lambda *_: [np.array(reply)]
    assert not completed(table_of([[1, 2]]), service=service.address).present["photo"].any()
    assert "misshapen" in caplog.text


def test_features_that_are_not_finite_are_not_trained_on(service, monkeypatch, caplog):
    reply = pb.CompleteReply(features=[np.float32([1, np.nan, 3]).tobytes()])
    careless = SimpleNamespace(CompleteReply=lambda features: reply)  # the real service checks too
    monkeypatch.setattr("completion_service.server.pb", careless)
    assert not completed(table_of([[1, 2]]), service=service.address).present["photo"].any()
    assert "not finite" in caplog.text


@pytest.mark.parametrize("role", ["image", "text"])
def test_another_extractor_is_refused_by_name(service, role):
    getattr(service.backend.description, f"{role}_extractor").fingerprint = "other-123"
    with pytest.raises(SettingsError, match=f"{role} extractor other-123"):
        completed(table_of([[1, 2]]), service=service.address)
    assert not service.batches


@pytest.mark.parametrize(("allowed", "named"), [(False, False), (False, True), (True, False)])
def test_run_settings_cannot_make_a_real_device_upload(service, allowed, named, caplog):
    node = NodeConfig(
        data="own.csv",
        allow_embedding_upload=allowed,
        completion_service=service.address if named else None,
    )
    features = completed(table_of([[1, 2]]), node, service=service.address)
    assert not features.present["photo"].any()
    assert not service.batches
    assert "allow-embedding-upload" in caplog.text


def test_a_consenting_device_uses_its_own_service_not_the_run_s(service, fitted):
    node = NodeConfig(
        data="own.csv", allow_embedding_upload=True, completion_service=service.address
    )
    other = Service(fitted)
    with other.running:
        assert completed(table_of([[1, 2]]), node, service=other.address).completed["photo"].all()
    assert not other.batches


def test_no_route_leaves_the_machine_without_consent_tls_and_a_token(tmp_path):
    elsewhere = "service.invalid:50061"  # never dialled: only the configuration is checked
    with pytest.raises(SettingsError, match="another machine"):
        Settings.parse({"completion": {"service": elsewhere}})
    (token := tmp_path / "token").write_text("secret\r\n", "utf-8-sig")
    (ca := tmp_path / "ca.pem").write_text("certificate")
    own = {"data": "own.csv", "allow_embedding_upload": True, "completion_service": elsewhere}
    options = Settings().completion
    for given in ({}, {"completion_ca": ca}, {"completion_token_file": token}):
        with pytest.raises(SettingsError, match="completion-ca and completion-token-file"):
            Route.permitted(options, NodeConfig(**own, **given))
    node = NodeConfig(**own, completion_ca=ca, completion_token_file=token)
    assert Route.permitted(options, node) == Route(elsewhere, b"certificate", "secret")
    assert "secret" not in repr(Route.permitted(options, node))


@pytest.mark.parametrize("host", ["192.168.1.2", "0.0.0.0", "[fd00::1]", "localhost.invalid"])
def test_a_nearby_host_counts_as_another_machine(host):
    with pytest.raises(SettingsError, match="another machine"):
        Settings.parse({"completion": {"service": f"{host}:50061"}})  # never dialled


def test_a_proxy_in_the_environment_is_not_used_for_this_machine(service, monkeypatch):
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # it does not listen, so a call through it would fail
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        assert completed(table_of([[1, 2]]), service=service.address).present["photo"].all()


def test_text_noise_reaches_its_share_of_rows_whichever_node_holds_them():
    table = table_of([[1, -1] * 8] * 1000)
    noisy = completed(table, method="mask", text_noise=0.1).values["note"]
    noise = noisy - table.cells["note"][0]
    assert noise.any(1).mean() == pytest.approx(0.1, abs=0.03)
    assert noise[noise.any(1)].std() == pytest.approx(1, abs=0.1)
    share = completed(table, rows=range(500, 1000), method="mask", text_noise=0.1)
    assert (share.values["note"] == noisy[500:]).all()


def test_held_out_pairs_leave_training_unless_they_are_asked_back():
    table = table_of([[i, 0] for i in range(100)], [[i, 0, 0] for i in range(100)])
    apart = completed(table, method="mask", hold_out=0.3)
    assert 18 <= (~apart.present["note"]).sum() <= 42
    assert (apart.present["note"] == apart.present["photo"]).all()
    assert not apart.values["photo"][~apart.present["photo"]].any()
    back = completed(table, method="mask", hold_out=0.3, train_on_pairs=True)
    assert back.values["photo"][:, 0].tolist() == list(range(100))
    device = completed(table, NodeConfig(data="own.csv"), method="mask", hold_out=0.3)
    assert device.present["note"].all()


def test_masking_imports_nothing_heavy():
    code = (
        "import sys, client_app.completion.training_data, fedweave.completion.local_service;"
        "sys.exit(', '.join({'torch', 'grpc', 'diffusers'} & set(sys.modules)) or None)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def fleet_with_a_device_that_has_no_photos(folder, address):
    fleet = RealFleet(folder, {"a": {}, "b": {}, "blind": {}})
    rng = np.random.default_rng(0)
    for context in fleet.contexts.values():
        config = context.node_config
        config.update({"completion-service": address, "allow-embedding-upload": True})
        table = pd.DataFrame({"label": ["x", "y"] * 30})
        for name, width in [("note", 2), ("photo", 3)][: 1 if config["name"] == "blind" else 2]:
            values = rng.normal(size=(60, width)) + 3 * (np.arange(60) % 2)[:, None]
            table[name] = [" ".join(map(str, row)) for row in values]
        table.to_csv(config["data"], index=False)
    completion = {"method": "linear", "image": "photo", "text": "note"}
    return fleet, fleet.run(modalities=dict.fromkeys(MODALITIES, "vector"), completion=completion)


def test_a_real_device_with_no_images_trains_on_completed_ones(service, tmp_path, impatient):
    fleet, summary = fleet_with_a_device_that_has_no_photos(tmp_path, service.address)
    blind = summary["devices"][-1]
    assert set(blind["modalities"]) == {"note", "photo"}
    assert summary["completion"] == {
        "missing": blind["samples"],
        "completed": blind["samples"],
        "failures": {},
    }
    teams = next(request.teams for _, request, _ in fleet.traffic if round_of(request))
    assert all("blind" in team.shares for team in teams)


def test_a_dead_service_shows_in_the_summary(service, tmp_path, impatient):
    service.running.close()
    _, summary = fleet_with_a_device_that_has_no_photos(tmp_path, service.address)
    assert summary["completion"]["completed"] == 0 < summary["completion"]["missing"]
    assert list(summary["completion"]["failures"]) == ["blind"]
    assert f"blind: The service at {service.address} failed" in describe(summary)
