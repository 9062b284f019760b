"""A pipeline of the real classes, small enough to learn three digits in seconds."""

import json
import shutil
import socket
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler
from PIL import Image
from typer.testing import CliRunner

from benchmarks.untrained_pipeline import untrained_pipeline
from client_app.completion.prompts import PromptEncoder
from client_app.completion.training_data import complete
from client_app.data.extraction import extract_features
from completion_service.backend import Abandoned
from completion_service.loading import load_backend
from completion_service.server import Endpoint, serving
from completion_service.stable_diffusion import Painter, StableDiffusion
from fedweave.cli import app
from fedweave.completion.local_service import local_service
from fedweave_core.errors import SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.node_config import NodeConfig
from fedweave_core.samples import SampleTable
from models.extractors.weights import stored_at

TINY = {
    "text": {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "max_position_embeddings": 16,
    },
    "unet": {
        "sample_size": 4,
        "block_out_channels": [32],
        "down_block_types": ["CrossAttnDownBlock2D"],
        "up_block_types": ["UpBlock2D"],
        "mid_block_type": None,
        "layers_per_block": 1,
        "cross_attention_dim": 32,
        "attention_head_dim": 2,
        "norm_num_groups": 4,
    },
    "vae": {
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
        "block_out_channels": [8, 8],
        "norm_num_groups": 2,
        "mid_block_add_attention": False,
    },
    "scheduler": {"beta_schedule": "squaredcos_cap_v2", "prediction_type": "v_prediction"},
}
WORDS = ["zero", "one", "four"] * 3


def train(parameters, steps, loss):
    optimiser = torch.optim.Adam(parameters, 5e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.1, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
        schedule.step()


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory, digits):
    pipe = untrained_pipeline(TINY)
    pictures = torch.tensor(digits[0]).float()[:, None].expand(-1, 3, -1, -1) * 2 - 1

    def reconstruction():
        batch = pictures[torch.randint(len(pictures), (16,))]
        return (pipe.vae(batch).sample - batch).square().mean()

    train(pipe.vae.parameters(), 100, reconstruction)
    with torch.no_grad():
        latents = pipe.vae.encode(pictures).latent_dist.mode()
        pipe.vae.register_to_config(scaling_factor=1 / latents.std().item())
        latents /= latents.std()
        prompts = ["", *(f"{word} by hand" for word in digits[1])]
        states = pipe.encode_prompt(prompts, "cpu", 1, False)[0]
    scheduler = DDPMScheduler(**TINY["scheduler"])

    def denoising():
        rows, steps = torch.randint(len(latents), (32,)), torch.randint(1000, (32,))
        clean, noise = latents[rows], torch.randn(32, *latents.shape[1:])
        prompt = states[(rows + 1) * (torch.rand(32) > 0.2)]
        velocity = pipe.unet(scheduler.add_noise(clean, noise, steps), steps, prompt).sample
        return (velocity - scheduler.get_velocity(clean, noise, steps)).square().mean()

    train(pipe.unet.parameters(), 300, denoising)
    folder = tmp_path_factory.mktemp("pipeline")
    pipe.save_pretrained(folder)
    return folder


def complete_notes(settings, notes):
    cells = {"photo": [None] * len(notes), "note": list(notes)}
    table = SampleTable(settings.modalities, cells, list(notes), ["train"] * len(notes))
    return complete(extract_features(table), table, range(len(notes)), settings, NodeConfig())


def pointed_at(experiment, address):
    return load_settings(experiment, {"completion": {"method": "diffusion", "service": address}})


@contextmanager
def recorded(address):
    """A relay to `address` for one connection. Yields its own address and both directions."""
    up, down = bytearray(), bytearray()

    def copy(source, target, record):
        with suppress(OSError):
            while data := source.recv(65536):
                record += data
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def relay():
        host, port = address.split(":")
        with listener.accept()[0] as device, socket.create_connection((host, port)) as service:
            back = threading.Thread(target=copy, args=(service, device, down), daemon=True)
            back.start()
            copy(device, service, up)
            back.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", up, down


def test_the_right_digits_come_back_and_no_text_or_picture_crosses_the_wire(
    pipeline, experiment, read_digit
):
    notes = [f"{word} by hand" for word in WORDS]
    asked = load_settings(
        experiment, {"completion": {"method": "diffusion", "model": str(pipeline)}}
    )
    with local_service(asked) as local, recorded(local.completion.service) as (address, up, down):
        features = complete_notes(pointed_at(experiment, address), notes)
    drawn = features.values["photo"]
    assert features.completed["photo"].all()
    assert (read_digit(drawn) == WORDS).sum() >= 8

    # The recording holds the embeddings and the features, and has no room for much else.
    embeddings = Painter.load(str(pipeline)).embed(notes)
    assert all(row.tobytes() in down for row in drawn)
    assert embeddings.nbytes < len(up) < embeddings.nbytes + 300 * len(notes) + 1000
    assert len(down) < drawn.nbytes + 100 * len(notes) + 1000
    pixels = np.rint(drawn[0] * 255).astype("uint8")
    for secret in (
        b"zero",
        b"four",
        b"by hand",
        b"PNG",
        pixels.tobytes(),
        pixels.repeat(3).tobytes(),
    ):
        assert secret not in up + down


def test_a_device_embeds_as_the_pipeline_does_from_the_text_encoder_alone(
    pipeline, experiment, tmp_path
):
    painter = Painter.load(str(pipeline))
    wanted = StableDiffusion(painter, load_settings(experiment).modalities["photo"]).description
    wanted.prompt_encoder.pipeline = "maker/digits"
    for part in ("tokenizer", "text_encoder"):
        shutil.copytree(pipeline / part, stored_at("maker/digits", tmp_path) / part)
    texts = ["", "🐕🐈", "word " * 300]
    embeddings = PromptEncoder(wanted.prompt_encoder, tmp_path)(texts)
    assert list(embeddings.shape[1:]) == wanted.embedding_shape
    np.testing.assert_allclose(
        embeddings, painter.embed(texts), atol=1e-2 if painter.on_gpu else 1e-5
    )

    wanted.prompt_encoder.probe.reverse()
    with pytest.raises(SettingsError, match="not the service's"):
        PromptEncoder(wanted.prompt_encoder, tmp_path)


def test_a_blanked_picture_stays_missing_also_from_the_cache(pipeline, experiment, caplog):
    painter, verdicts = Painter.load(str(pipeline), steps=2), [False, True]
    painter.pipeline.run_safety_checker = lambda image, *_: (image, [verdicts.pop() for _ in image])
    backend = StableDiffusion(painter, load_settings(experiment).modalities["photo"])
    with serving(backend, Endpoint("127.0.0.1:0")) as address:
        for _ in range(2):
            caplog.clear()
            features = complete_notes(pointed_at(experiment, address), ["rude", "one by hand"])
            assert features.present["photo"].tolist() == [False, True]
            assert "1 images were blanked" in caplog.text


def test_drawing_is_seeded_and_stops_when_nobody_waits(pipeline):
    painter = Painter.load(str(pipeline), steps=2)
    first, again, other = painter.draw(painter.embed(["one by hand"] * 3), [1, 1, 2**64 - 1])
    assert first.tobytes() == again.tobytes() != other.tobytes()
    with pytest.raises(Abandoned):
        painter.draw(painter.embed(["one"]), [1], wanted=lambda: False)


def test_preview_draws_the_operator_s_prompt(pipeline, read_digit, tmp_path):
    options = ["--model", str(pipeline), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, ["completion", "preview", "zero by hand", *options])
    path, prompt = result.stdout.strip().split("\t")
    pixels = np.asarray(Image.open(path).convert("L")).reshape(1, 64) / 255
    assert (prompt, *read_digit(pixels)) == ("zero by hand", "zero")


def test_feature_diffusion_learns_from_drawn_pictures(pipeline, experiment, read_digit, tmp_path):
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("zero by hand\r\n\r\none by hand \r\nfour by hand", "utf-8-sig")
    options = ["--prompts", prompts, "--pipeline", pipeline, "--copies", 7, "--out", tmp_path]
    result = CliRunner().invoke(app, ["completion", "fit", *map(str, [experiment, *options])])
    assert result.exit_code == 0, result.exception
    asked = load_settings(
        experiment, {"completion": {"method": "diffusion", "model": str(tmp_path)}}
    )
    with local_service(asked) as local:
        features = complete_notes(local, [f"{word} by hand" for word in WORDS])
    assert (read_digit(features.values["photo"]) == WORDS).sum() >= 8


def test_another_kind_of_pipeline_is_refused(tmp_path):
    index = {"_class_name": "StableDiffusionXLPipeline"}
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    with pytest.raises(SettingsError, match="StableDiffusionXLPipeline"):
        load_backend("stable-diffusion", str(tmp_path))
