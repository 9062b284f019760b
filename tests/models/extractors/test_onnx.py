import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from fedweave_core.errors import SettingsError
from fedweave_core.samples import MediaFile
from models.extractors import save_weights
from models.extractors.onnx_model import beats_filter_bank


@pytest.fixture
def model(tmp_path):
    """Write a model of one operator."""

    def write(operator, shape, name="x", dtype=TensorProto.FLOAT, **attributes):
        graph = helper.make_graph(
            [helper.make_node(operator, [name], ["y"], **attributes)],
            "test",
            [helper.make_tensor_value_info(name, dtype, shape)],
            [helper.make_tensor_value_info("y", dtype, None)],
        )
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), tmp_path / "m.onnx")
        return str(tmp_path / "m.onnx")

    return write


def test_a_signal_model_is_averaged_over_time(extractor, model):
    signal = extractor("signal", model=model("Neg", [1, "steps", 2]))
    good, bad = signal.extract([np.array([[1, 2], [3, 6]]), np.zeros((2, 3))])
    assert good.tolist() == [-2, -4]
    assert "takes [1, None, 2]" in bad.reason


def test_a_model_file_travels_in_models_dir(extractor, model, tmp_path):
    here = extractor("vector", model=model("Neg", [1, 2]))
    fingerprint = here.fingerprint
    save_weights(here.modality, tmp_path / "models")
    here.source.unlink()
    there = extractor("vector", tmp_path / "models", model=here.model)
    assert there.fingerprint == fingerprint
    assert there.extract([np.array([1, 2])])[0].tolist() == [-1, -2]
    assert extractor("vector", model=model("Abs", [1, 2])).fingerprint != fingerprint


def test_a_picture_model_serves_images_and_video(extractor, model, record, tmp_path):
    choice = {"model": model("Neg", [1, 3, 8, 8]), "options": {"mean": [0] * 3, "std": [1] * 3}}
    orange = Image.new("RGB", (32, 16), (255, 102, 0))
    still = extractor("image", **choice).extract_images([orange])
    clip = extractor("video", **choice).extract(
        [MediaFile(record(tmp_path / "a.mp4", frames=[orange]))]
    )
    np.testing.assert_allclose([*still, *clip], [[-1, -0.4, 0]] * 2, atol=0.02)


def test_a_text_model_uses_the_tokenizer_beside_it(extractor, model, tmp_path):
    path = model("ReduceMax", [1, "tokens"], "input_ids", TensorProto.INT64, axes=[1])
    with pytest.raises(SettingsError, match=r"tokenizer\.json"):
        _ = extractor("text", model=path).fingerprint
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "low": 1, "high": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert np.ravel(extractor("text", model=path).extract(["low high", "low"])).tolist() == [2, 1]


def test_a_waveform_model_of_fixed_length_gets_pieces(extractor, model, record, tmp_path):
    sound = extractor("audio", model=model("ReduceMax", [1, 4000], axes=[1]))
    path = record(tmp_path / "a.wav", np.repeat([0.25, 0.75], 3000))
    np.testing.assert_allclose(sound.extract([MediaFile(path)]), [[0.5]], atol=1e-3)


def test_beats_gets_its_filter_bank(extractor, model, record, tmp_path):
    tone = 0.5 * np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000)
    assert beats_filter_bank(tone, 16_000).shape == (98, 128)
    beats = extractor(
        "audio", model=model("Identity", [1, "frames", 128]), options={"input": "beats"}
    )
    (bands,) = beats.extract([MediaFile(record(tmp_path / "a.wav", tone))])
    assert bands.argmax() in (43, 44)  # 1 kHz is 1000 mel, on a scale from 32 to 2840


def test_a_damaged_model_is_named(extractor, tmp_path):
    (tmp_path / "bad.onnx").write_text("not a model")
    with pytest.raises(SettingsError, match=r"bad\.onnx"):
        extractor("vector", model=str(tmp_path / "bad.onnx")).extract([np.zeros(2)])
