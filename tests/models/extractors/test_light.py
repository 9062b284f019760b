"""What a board needs to run the default extractors."""

import os
import subprocess
import sys

import numpy as np

JOB = """
import sys
from pathlib import Path
sys.modules.update(dict.fromkeys(["torch", "timm", "transformers", "librosa", "numba", "sklearn"]))
import numpy as np
from fedweave_core.modality import Modality
from fedweave_core.samples import MediaFile
from models import compute
from models.extractors import make_extractor

compute.ctypes = type("WithNvidiasDriver", (), {"CDLL": str})
cells = {
    "image": MediaFile(Path("a.jpg")),
    "video": MediaFile(Path("a.mov")),
    "audio": MediaFile(Path("a.mov")),
    "text": "A fall in the kitchen",
    "signal": np.ones((50, 3), np.float32),
    "vector": np.ones(4, np.float32),
}
for kind, cell in cells.items():
    print(len(make_extractor(Modality(kind=kind)).extract([cell])[0]))
"""


def test_the_defaults_need_neither_torch_nor_a_writable_cache(tmp_path, extractor, record, photo):
    assert all(extractor(kind).source.is_dir() for kind in ("image", "text"))  # downloaded
    photo.save(tmp_path / "a.jpg")
    record(tmp_path / "a.mov", np.zeros(1600), frames=[photo])
    variables = {
        "FEDWEAVE_CACHE": str(tmp_path / "a.jpg/cache"),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    widths = subprocess.check_output(
        [sys.executable, "-c", JOB], cwd=tmp_path, env=os.environ | variables
    )
    assert list(map(int, widths.split())) == [1280, 1280, 200, 384, 680, 4]
