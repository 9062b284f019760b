"""Real weights for the defaults; the real classes in a small configuration for the rest."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from fedweave_core.errors import SettingsError
from fedweave_core.samples import MediaFile
from models.extractors import save_weights
from models.extractors.text import Text

TEXTS = [
    "Flood water is rising near the bridge, and two roads are closed.",
    "RT @user: so happy today!!! #blessed http://t.co/abc",
    "🙂🙂",
    "The pump hums and then stops. " * 60,
]
SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def minilm(extractor):
    folder = extractor("text").source
    return hf.AutoModel.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(("precision", "least"), [(None, 0.99), ("float32", 0.99999)])
def test_text_matches_transformers(extractor, minilm, cosine, precision, least):
    model, tokenizer = minilm
    text = extractor("text", options={"precision": precision})
    vectors = text.extract(TEXTS)
    for words, vector in zip(TEXTS, vectors, strict=True):
        tokens = tokenizer(words, truncation=True, max_length=256, return_tensors="pt")
        assert cosine(vector, model(**tokens).last_hidden_state[0].mean(0).detach().numpy()) > least
        np.testing.assert_array_equal(text.extract([words])[0], vector)
    assert np.isfinite(text.extract(["", "\ud800\0", "x" * 10**7])).all()


def test_mobilenet_matches_timm(extractor, photo, cosine, tmp_path):
    image = extractor("image")
    model = timm.create_model(f"local-dir:{image.source}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photo.save(tmp_path / "a.png")
    (vector,) = image.extract([MediaFile(tmp_path / "a.png")])
    assert cosine(vector, model(transform(photo)[None])[0].detach().numpy()) > 0.9995
    np.testing.assert_array_equal(image.extract_images([photo.rotate(9), photo])[1], vector)


def test_the_fingerprint_follows_the_weights_not_their_place(extractor, minilm, tmp_path):
    folder = saved(tmp_path / "copy", *minilm)
    assert extractor("text", model=folder).fingerprint == extractor("text").fingerprint
    tensors = load_file(f"{folder}/model.safetensors")
    tensors["embeddings.LayerNorm.bias"] = tensors["embeddings.LayerNorm.bias"] + 1e-3
    save_file(tensors, f"{folder}/model.safetensors")
    assert extractor("text", model=folder).fingerprint != extractor("text").fingerprint


def test_an_offline_device_runs_light_and_then_loads_nothing(
    extractor, photo, tmp_path, monkeypatch
):
    fingerprints = {kind: extractor(kind).fingerprint for kind in ("image", "text")}
    for kind in fingerprints:
        save_weights(extractor(kind).modality, tmp_path / "models")
    photo.save(tmp_path / "a.jpg")
    job = """
import json, os, sys
from pathlib import Path
from client_app.data.extraction import extract_features
from fedweave_core.modality import Modality
from fedweave_core.samples import MediaFile, SampleTable
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and "onnxruntime" not in sys.modules
cells = {"image": [MediaFile(Path(sys.argv[1], "a.jpg"))], "text": ["A note"]}
table = SampleTable({kind: Modality(kind=kind) for kind in cells}, cells, [""], ["train"])
features = extract_features(table, models_dir=Path(sys.argv[1], "models"))
heavy = {"torch", "timm", "transformers", "huggingface_hub", "onnxruntime"} & set(sys.modules)
print(json.dumps([features.fingerprints, features.extracted, sorted(heavy)]))
"""
    monkeypatch.setenv("FEDWEAVE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    for extracted, heavy in ((2, ["onnxruntime"]), (0, [])):
        output = subprocess.check_output([sys.executable, "-c", job, tmp_path])
        assert json.loads(output) == [fingerprints, extracted, heavy]


def test_a_model_that_cannot_be_fetched_says_where_to_put_it(extractor, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SettingsError, match=f"put its files in {tmp_path}/some--model"):
        extractor("text", tmp_path, model="some/model").extract(["x"])


def test_mobileberts_huge_first_token_is_left_out(extractor, minilm, tmp_path, monkeypatch):
    sizes = {"embedding_size": 8, "intra_bottleneck_size": 8}
    model = hf.MobileBertForPreTraining(hf.MobileBertConfig(**SMALL, **sizes))
    folder = saved(tmp_path, model, minilm[1])
    assert np.shape(extractor("text", model=folder).extract(TEXTS)) == (4, 16)

    def states(ids):
        return np.where(np.arange(ids.shape[1])[:, None], [3.0, 4.0], [1e7, 0])[None]

    monkeypatch.setattr(Text, "load", lambda self: states)
    np.testing.assert_allclose(extractor("text", model=folder).extract(TEXTS), [[0.6, 0.8]] * 4)


def test_a_checkpoint_in_the_old_format_loads_and_an_incomplete_one_does_not(
    extractor, minilm, tmp_path
):
    model = hf.DistilBertModel(hf.DistilBertConfig(dim=16, n_layers=1, n_heads=2, hidden_dim=16))
    new = extractor("text", model=saved(tmp_path / "new", model, minilm[1]))
    old = shutil.copytree(new.source, tmp_path / "old", ignore=lambda *_: ["model.safetensors"])
    state = model.state_dict()
    torch.save(state, old / "pytorch_model.bin")
    assert extractor("text", model=str(old)).fingerprint == new.fingerprint
    np.testing.assert_array_equal(
        extractor("text", model=str(old)).extract(TEXTS), new.extract(TEXTS)
    )
    state.popitem()
    torch.save(state, old / "pytorch_model.bin")
    with pytest.raises(SettingsError, match="incomplete"):
        extractor("text", model=str(old)).extract(TEXTS)
    (old / "pytorch_model.bin").write_bytes(b"half a download")
    with pytest.raises(SettingsError, match="Cannot load the model"):
        _ = extractor("text", model=str(old)).fingerprint


def test_a_checkpoint_cannot_run_code(extractor, minilm, tmp_path):
    class Tripwire:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    folder = saved(tmp_path, minilm[0].config, minilm[1])
    torch.save({"weight": Tripwire()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(SettingsError, match="Cannot load the model"):
        _ = extractor("text", model=folder).fingerprint
    assert not (tmp_path / "unpickled").exists()


def test_any_timm_model_from_a_folder(extractor, photo, cosine, tmp_path):
    model = timm.create_model("test_vit").eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model.forward_head(model.forward_features(transform(photo)[None]), pre_logits=True)
    (vector,) = extractor("image", model=str(tmp_path)).extract_images([photo])
    assert cosine(vector, expected[0].detach().numpy()) > 0.9999


def test_clip(extractor, photo, cosine, tmp_path):
    vision = {**SMALL, "image_size": 32, "patch_size": 8}
    config = hf.CLIPConfig(text_config=SMALL, vision_config=vision, projection_dim=12)
    model = hf.CLIPModel(config).eval()
    processor = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    clip = extractor("image", extractor="clip", model=saved(tmp_path, model, processor))
    expected = model.get_image_features(**processor(photo, return_tensors="pt")).pooler_output
    assert cosine(clip.extract_images([photo])[0], expected[0].detach().numpy()) > 0.9999


def wav2vec2():
    layers = {"conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2}
    return hf.Wav2Vec2Model(hf.Wav2Vec2Config(**SMALL, **layers)), hf.Wav2Vec2FeatureExtractor()


def ast():
    return hf.ASTModel(hf.ASTConfig(**SMALL)), hf.ASTFeatureExtractor()


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    halves = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()}
    return hf.WhisperModel(hf.WhisperConfig(d_model=16, **halves)), hf.WhisperFeatureExtractor()


def clap():
    sound = {"patch_embeds_hidden_size": 8, "hidden_size": 64, "depths": [1] * 4}
    sound["num_attention_heads"] = [1] * 4
    config = hf.ClapConfig(text_config=SMALL, audio_config=sound, projection_dim=16)
    return hf.ClapModel(config), hf.ClapFeatureExtractor(truncation="rand_trunc")


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@pytest.mark.parametrize("build", [wav2vec2, ast, whisper, clap])
def test_audio_encoders_take_any_length(extractor, record, tmp_path, build):
    sound = extractor("audio", model=saved(tmp_path / "model", *build()))
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 11 * 16_000)
    cells = [MediaFile(record(tmp_path / f"{n}.wav", noise[:n])) for n in (1, len(noise))]
    short, long, again = sound.extract([*cells, cells[1]])
    assert short.shape == long.shape == (16,)
    assert np.isfinite([short, long]).all()
    assert not np.allclose(short, long)
    np.testing.assert_array_equal(long, again)
