"""Each extractor runs where nothing is installed but what its bundle lists."""

import json
import subprocess
import sys
import wave
from importlib.metadata import distribution
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
from packaging.requirements import Requirement
from PIL import Image

from fedweave.deployment.requirements import device_requirements
from fedweave.deployment.setup import DeviceSetup
from fedweave_core.modality import Modality
from fedweave_core.settings import Settings
from models.extractors import make_extractor, save_weights

ROOT = Path(__file__).parents[3]
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}

JOB = """
import json, sys
from pathlib import Path
sys.path += json.loads(sys.argv[1])
import numpy as np
from fedweave_core.modality import Modality
from fedweave_core.samples import MediaFile
from models.extractors import make_extractor

modality = Modality.parse(json.loads(sys.argv[2]))
files = {"image": "a.png", "video": "a.mp4", "audio": "a.wav"}
cells = {kind: MediaFile(Path(name)) for kind, name in files.items()}
cells |= {"text": "A fall in the kitchen", "signal": np.ones((50, 3), np.float32)}
extractor = make_extractor(modality, models_dir=Path("weights"))
print(extractor.fingerprint, len(extractor.extract([cells[modality.kind]])[0]))
"""


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = Image.new("RGB", (32, 32), "orange")
    picture.save("a.png")
    with av.open("a.mp4", "w") as film:
        video = film.add_stream("mpeg4", rate=10, width=32, height=32)
        film.mux([*video.encode(av.VideoFrame.from_image(picture)), *video.encode()])
    with wave.open("a.wav", "w") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(np.arange(8000, dtype=np.int16).tobytes())


def link_installed(lines, site, seen):
    """Link into `site` the distributions in `lines`, and those that they need."""
    for requirement in map(Requirement, lines):
        if (key := (requirement.name, *requirement.extras)) in seen:
            continue
        seen.add(key)
        found = distribution(requirement.name)
        for top in {path.parts[0] for path in found.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(found.locate_file(top))
        needed = [
            str(other)
            for other in map(Requirement, found.requires or ())
            if not other.marker
            or any(other.marker.evaluate({"extra": extra}) for extra in ("", *requirement.extras))
        ]
        link_installed(needed, site, seen)


def onnx_model(shape, dtype=onnx.TensorProto.FLOAT):
    ends = [[onnx.helper.make_tensor_value_info(name, dtype, shape)] for name in "xy"]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "g", *ends)
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), "m.onnx")
    return str(Path("m.onnx").resolve())


def saved(*parts):
    for part in parts:
        part.save_pretrained("model")
    return str(Path("model").resolve())


def onnx_signal():
    return {"kind": "signal", "model": onnx_model([1, "steps", 3])}


def onnx_video():
    return {"kind": "video", "model": onnx_model([1, 3, 8, 8])}


def onnx_text():
    source = make_extractor(Modality(kind="text")).source
    Path("tokenizer.json").write_bytes((source / "tokenizer.json").read_bytes())
    return {"kind": "text", "model": onnx_model([1, "tokens"], onnx.TensorProto.INT64)}


def beats():
    return {"kind": "audio", "model": onnx_model([1, "n", 128]), "options": {"input": "beats"}}


def clip():
    import transformers as hf

    config = hf.CLIPVisionConfig(**SMALL, image_size=32, patch_size=16)
    processor = hf.CLIPImageProcessor(size=32, crop_size=32)
    return {"kind": "image", "model": saved(hf.CLIPVisionModelWithProjection(config), processor)}


def whisper():
    import transformers as hf

    sizes = {
        f"{side}_{key}": 2
        for side in ("encoder", "decoder")
        for key in ("layers", "attention_heads")
    }
    model = hf.WhisperModel(hf.WhisperConfig(d_model=8, **sizes))
    return {"kind": "audio", "model": saved(model, hf.WhisperFeatureExtractor())}


def resnet():
    return {"kind": "image", "model": "timm/resnet18.a1_in1k"}


def exact_text():
    return {"kind": "text", "options": {"precision": "float32"}}


def lstm():
    from models.extractors.forecaster import Forecaster, write_forecaster

    write_forecaster(Forecaster(3, 4), Modality(kind="signal"), Path("lstm.safetensors"))
    return {"kind": "signal", "model": str(Path("lstm.safetensors").resolve())}


WITHOUT_TORCH = [
    "image",
    "video",
    "audio",
    "text",
    "signal",
    onnx_signal,
    onnx_video,
    onnx_text,
    beats,
]
WITH_TORCH = [clip, whisper, resnet, exact_text, lstm]


@pytest.mark.slow
@pytest.mark.parametrize("case", WITHOUT_TORCH + WITH_TORCH)
def test_an_extractor_runs_on_what_its_bundle_lists(case, tmp_path):
    modality = Modality.parse(case() if callable(case) else {"kind": case})
    weights, site = tmp_path / "weights", tmp_path / "site"
    weights.mkdir()
    site.mkdir()
    save_weights(modality, weights)
    settings = Settings.parse({"modalities": {"m": modality.plain() | {"sound": False}}})
    device = DeviceSetup(name="pi", data="samples.csv", light=case in WITHOUT_TORCH)
    lines = device_requirements(device, settings, None, weights, gpu=False)
    assert set(lines) <= set(device_requirements(device, settings, None, None, gpu=False))
    link_installed(lines, site, set())
    assert (site / "torch").exists() == (case in WITH_TORCH)

    arguments = map(json.dumps, ([str(ROOT), str(site)], modality.plain()))
    output = subprocess.check_output([sys.executable, "-I", "-S", "-c", JOB, *arguments], text=True)
    fingerprint, width = output.split()
    assert fingerprint == make_extractor(modality).fingerprint and int(width) > 0
