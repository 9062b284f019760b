import re
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image

from completion_service.backend import named_extractor
from completion_service.feature_diffusion import FeatureDiffusion
from completion_service.fitting import fit_generator
from fedweave_core.modality import Modality
from models.extractors import make_extractor

PLUGINS = """
import numpy as np
from PIL import Image
from models.extractors import Extractor

class Pixels(Extractor):
    def features(self, cell):
        return np.ravel(Image.open(cell.path).convert("L").resize((8, 8))) / np.float32(255)

class Letters(Extractor):
    def features(self, cell):
        return np.bincount(np.frombuffer(cell.encode(), "uint8") % 32, minlength=32) / len(cell)
"""
WORDS = {0: "zero", 1: "one", 4: "four"}


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """These models are so small that more threads only wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWEAVE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def digits():
    """scikit-learn's zeros, ones and fours, in 0..1, with their names."""
    from sklearn.datasets import load_digits

    data = load_digits()
    chosen = np.isin(data.target, list(WORDS))
    return data.images[chosen] / 16, np.array([WORDS[digit] for digit in data.target[chosen]])


@pytest.fixture(scope="session")
def read_digit(digits):
    """Names the digit in each row of pixels."""
    from sklearn.neighbors import NearestCentroid

    return NearestCentroid().fit(digits[0].reshape(-1, 64), digits[1]).predict


@pytest.fixture(scope="session")
def experiment(tmp_path_factory, digits):
    """A manifest of captioned digits, other digits as pairs, and extractors with no weights."""
    folder = tmp_path_factory.mktemp("digits")
    lines = []
    for number, (pixels, word) in enumerate(zip(digits[0][:300], digits[1], strict=False)):
        Image.fromarray((pixels * 255).astype("uint8")).save(folder / f"{number}.png")
        lines.append(f"{number}.png,{word} by hand,{word}\n")
    (folder / "samples.csv").write_text("photo,note,label\n" + "".join(lines[:200]))
    (folder / "pairs.csv").write_text("photo,note,label\n" + "".join(lines[200:]))
    (folder / "tiny.py").write_text(PLUGINS)
    (folder / "digits.yaml").write_text(
        "data: samples.csv\n"
        "modalities:\n"
        "  photo: {kind: image, extractor: 'tiny.py:Pixels'}\n"
        "  note: {kind: text, extractor: 'tiny.py:Letters'}\n"
        "devices: 4\nrounds: 2\n"
    )
    return folder / "digits.yaml"


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """A model for ready-made vectors: the image is (2 * text[0], text[1] plus or minus 3, 5)."""
    random = np.random.default_rng(0)
    text = random.normal(size=(1000, 2))
    image = np.c_[2 * text[:, 0], text[:, 1] + random.choice([-3, 3], 1000), np.full(1000, 5)]
    vector = Modality(kind="vector")
    extractor = named_extractor(vector, make_extractor(vector).fingerprint)
    folder = tmp_path_factory.mktemp("fitted")
    FeatureDiffusion(fit_generator(text, image), extractor, extractor).save(folder)
    return folder


@pytest.fixture(scope="session")
def service_process():
    """Runs `fedweave completion serve`, and yields the process and its address."""

    @contextmanager
    def start(*options):
        command = [sys.executable, "-m", "fedweave", "completion", "serve"]
        command += ["--listen", "127.0.0.1:0", *map(str, options)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                output = ""
                while not (ready := re.search(r"Serving \S+ on (\S+)", output)):
                    line = process.stderr.readline()
                    assert line, output
                    output += line
                yield process, ready[1]
            finally:
                process.kill()

    return start
