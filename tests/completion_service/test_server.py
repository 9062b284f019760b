import datetime
import hashlib
import ipaddress
import json
import threading
import time

import grpc
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from client_app.completion.client import Route, ServiceFailed, connect
from completion_service.loading import load_backend
from completion_service.server import QUEUE_LENGTH, QUEUED_PER_DEVICE, Endpoint, serving
from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.completion.completion_pb2_grpc import CompletionStub
from fedweave_core.errors import RunError, SettingsError


@pytest.fixture
def backend(fitted):
    return load_backend(None, str(fitted))


def batch(backend, values=((1.0, 2.0),), **changes):
    values = np.float32(values)
    fields = {
        "model_id": backend.description.model_id,
        "shape": values.shape,
        "embeddings": values.tobytes(),
        "seeds": range(len(values)),
    }
    return pb.CompleteRequest(**fields | changes)


def status(call, *arguments, **options):
    try:
        call(*arguments, timeout=10, **options)
    except grpc.RpcError as error:
        return error.code()
    return StatusCode.OK


def is_healthy(channel):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
    return reply.status == reply.SERVING


def write_tokens(path, **tokens):
    digests = {name: hashlib.sha256(token.encode()).hexdigest() for name, token in tokens.items()}
    path.write_text(json.dumps(digests))
    return path


def write_certificate(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(hosts, False).sign(key, hashes.SHA256())
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
    return folder / "cert.pem", folder / "key.pem"


def test_bad_requests_get_their_status_and_the_service_goes_on(backend):
    invalid = [
        batch(backend, np.ones((1, 512))),
        batch(backend, [[np.nan, 0]]),
        batch(backend, [[np.inf, 0]]),
        batch(backend, np.ones((257, 2))),
        batch(backend, np.ones((0, 2))),
        batch(backend, seeds=[1, 2]),
        batch(backend, embeddings=b"short"),
        batch(backend, shape=[]),
    ]
    with serving(backend, Endpoint("127.0.0.1:0")) as at, grpc.insecure_channel(at) as channel:
        stub = CompletionStub(channel)
        assert {status(stub.Complete, r) for r in invalid} == {StatusCode.INVALID_ARGUMENT}
        huge = batch(backend, embeddings=bytes(17 * 2**20))
        assert status(stub.Complete, huge) == StatusCode.RESOURCE_EXHAUSTED
        for request in (batch(backend, model_id="older"), batch(backend, method=9)):
            assert status(stub.Complete, request) == StatusCode.FAILED_PRECONDITION
        other = pb.DescribeRequest(image_extractor="other")
        assert status(stub.Describe, other) == StatusCode.FAILED_PRECONDITION
        assert stub.Complete(batch(backend, [[3e38, 3e38]])).features == [b""]
        assert len(stub.Complete(batch(backend)).features[0]) == 12


@pytest.mark.parametrize("with_tokens", [False, True])
def test_a_flood_is_refused_at_once_while_health_answers(backend, tmp_path, with_tokens):
    release, complete = threading.Event(), backend.complete
    backend.complete = lambda *arguments: release.wait(30) and complete(*arguments)
    tokens = write_tokens(tmp_path / "t.json", pi="secret") if with_tokens else None
    places = QUEUED_PER_DEVICE if with_tokens else QUEUE_LENGTH
    endpoint = Endpoint("127.0.0.1:0", tokens=tokens)
    with serving(backend, endpoint) as at, grpc.insecure_channel(at) as channel:
        send, token = CompletionStub(channel).Complete, [("authorization", "Bearer secret")]
        calls = [send.future(batch(backend), metadata=token) for _ in range(60)]
        deadline = time.monotonic() + 20
        while sum(call.done() for call in calls) < 60 - places and time.monotonic() < deadline:
            time.sleep(0.01)
        assert is_healthy(channel)
        codes = [call.code() for call in calls if call.done()]
        assert codes == [StatusCode.RESOURCE_EXHAUSTED] * (60 - places)

        threading.Timer(0.1, release.set).start()
        with connect(Route(at, token="secret")) as client:  # it waits its turn
            [reply] = client.complete(backend.description, pb.MEAN, np.zeros((1, 2)), [0])
        assert reply[2] == 5
        assert sum(call.code() == StatusCode.OK for call in calls) == places


def test_a_failing_backend_keeps_embeddings_out_of_the_log(backend, caplog):
    def fail(method, embeddings, seeds, wanted):
        raise ValueError(f"cannot use {embeddings}")

    backend.complete = fail
    with (
        serving(backend, Endpoint("127.0.0.1:0")) as at,
        connect(Route(at)) as client,
        pytest.raises(ServiceFailed, match="ValueError") as caught,
    ):
        client.complete(backend.description, pb.DIFFUSION, np.full((1, 2), 31337.0), [0])
    assert "ValueError" in caplog.text
    assert "31337" not in caplog.text + str(caught.value)


def test_a_real_service_with_tls_and_tokens(backend, fitted, tmp_path, service_process):
    cert, key = write_certificate(tmp_path)
    tokens = write_tokens(tmp_path / "tokens.json", pi="first")
    options = ["--model", fitted, "--cert", cert, "--key", key, "--tokens", tokens]
    with service_process("--backend", "feature-diffusion", *options) as (process, at):

        def ask(token, ca=cert):
            with connect(Route(at, ca and ca.read_bytes(), token), time_limit=20) as client:
                service = client.describe(backend.description.image_extractor.fingerprint, pb.MEAN)
                return client.complete(service, pb.MEAN, np.full((1, 2), 31337.0), [0])[0][2]

        assert ask("first") == 5
        with grpc.secure_channel(at, grpc.ssl_channel_credentials(cert.read_bytes())) as channel:
            assert is_healthy(channel)
            code = status(CompletionStub(channel).Complete, batch(backend))
            assert code == StatusCode.UNAUTHENTICATED
            code = status(CompletionStub(channel).Describe, pb.DescribeRequest())
            assert code == StatusCode.UNAUTHENTICATED
        with grpc.insecure_channel(at) as channel:
            code = status(CompletionStub(channel).Complete, batch(backend))
            assert code == StatusCode.UNAVAILABLE

        write_tokens(tokens, jetson="second")
        assert ask("second") == 5
        with pytest.raises(SettingsError, match="token"):
            ask("first")
        tokens.write_text("{")
        with pytest.raises(SettingsError, match="token"):
            ask("second")

        process.terminate()
        assert process.wait(20) == 0
        output = process.stderr.read()
    assert "jetson: 1 completed" in output
    assert not any(secret in output for secret in ("31337", "first", "second"))


def test_an_unsafe_or_wrong_endpoint_is_refused_before_anything_listens(tmp_path):
    cert, key = write_certificate(tmp_path)
    tokens = write_tokens(tmp_path / "tokens.json")
    for options in ({}, {"tokens": tokens}, {"cert": cert, "key": key}):
        with pytest.raises(SettingsError, match="needs --cert, --key and --tokens"):
            Endpoint("0.0.0.0:50061", **options)
    with pytest.raises(SettingsError, match="together"):  # or it would serve without TLS
        Endpoint("127.0.0.1:0", cert=cert, tokens=tokens)
    with pytest.raises(SettingsError, match="HOST:PORT"):
        Endpoint("50061")
    with pytest.raises(SettingsError, match="PEM"):
        Endpoint("127.0.0.1:0", cert=key, key=cert)
    tokens.write_text('{"pi": "the token itself"}')
    with pytest.raises(SettingsError, match="64 hex digits"):
        Endpoint("127.0.0.1:0", tokens=tokens)


def test_a_taken_port_is_not_shared(backend):
    with (
        serving(backend, Endpoint("127.0.0.1:0")) as at,
        pytest.raises(RunError, match="in use"),
        serving(backend, Endpoint(at)),
    ):
        pass
