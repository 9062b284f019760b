"""From JPEG files to MobileNetV2 features: fedweave beside a plain timm loop."""

import argparse
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw, ImageFilter

from fedweave_core.samples import MediaFile

MODEL = "mobilenetv2_100.ra_in1k"
PHOTO_SIZE = (4032, 3024)


@cache
def _timm() -> tuple:
    model = timm.create_model(MODEL, pretrained=True, num_classes=0).eval()
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


@torch.inference_mode()
def timm_features(paths: list[Path], batch: int) -> np.ndarray:
    model, transform = _timm()
    rows = []
    for first in range(0, len(paths), batch):
        pixels = [transform(Image.open(p).convert("RGB")) for p in paths[first : first + batch]]
        rows.append(model(torch.stack(pixels)).numpy())
    return np.concatenate(rows)


def _drawn(folder: Path, count: int) -> list[Path]:
    """Scenes of overlapping discs, whose statistics are close to those of photographs."""
    random = np.random.default_rng(0)
    paths = [folder / f"drawn-{index}.jpg" for index in range(count)]
    for path in paths:
        image = Image.new("RGB", (320, 240), "grey")
        for radius in np.sort(3 / random.uniform(0.02, 1, 200))[::-1]:
            centre, colour = random.uniform(0, 320, 2), random.integers(256, size=3)
            ImageDraw.Draw(image).circle(centre.tolist(), radius, tuple(colour.tolist()))
        image.filter(ImageFilter.GaussianBlur(0.7)).save(path, quality=90)
    return paths


def _enlarged(sources: list[Path], folder: Path) -> list[Path]:
    """12-megapixel copies, with enough grain to make files as large as a phone's (3 MB)."""
    grain = np.random.default_rng(0).normal(0, 6, (*PHOTO_SIZE[::-1], 1)).astype(np.int16)
    paths = [folder / f"photo-{index}.jpg" for index in range(len(sources))]
    for source, path in zip(sources, paths, strict=True):
        pixels = np.asarray(Image.open(source).convert("RGB").resize(PHOTO_SIZE)) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=92)
    return paths


def main(options: list[str]) -> dict:
    from benchmarks.extraction import cold_starts, fedweave_features, public_folder, race

    parser = argparse.ArgumentParser(prog="python -m benchmarks images", description=__doc__)
    parser.add_argument("--small", type=int, default=256, help="number of small images")
    parser.add_argument("--photos", type=int, default=16, help="number of 12-megapixel photos")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args(options)

    def compare(paths: list[Path]) -> dict:
        contenders = {f"timm_batch_{n}": partial(timm_features, paths, n) for n in (1, 32)}
        ours = partial(fedweave_features, "image", [MediaFile(path) for path in paths])
        return race({**contenders, "fedweave": ours}, arguments.repeats)

    with tempfile.TemporaryDirectory() as scratch:
        if pets := public_folder("oxford-pet"):
            found = sorted(pets.rglob("*.jpg"))
            small = found[:: max(1, len(found) // arguments.small)][: arguments.small]
        else:
            small = _drawn(Path(scratch), arguments.small)
        spread = small[:: max(1, len(small) // arguments.photos)][: arguments.photos]
        photos = _enlarged(spread, Path(scratch))
        timm_features(small[:2], 1)
        fedweave_features("image", [MediaFile(small[0])])
        results = {"small": compare(small), "photos": compare(photos)}
        path = f"Path({str(small[0])!r})"
        baseline = f"from benchmarks.images import *; timm_features([{path}], 1)"
        return {
            "ratio": min(result["ratio"] for result in results.values()),
            "inputs": "oxford-pet" if pets else "drawn",
            **results,
            "cold_start_seconds": cold_starts("image", f"MediaFile({path})", baseline),
        }
