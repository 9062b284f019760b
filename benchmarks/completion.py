"""Completions a second: feature-diffusion over gRPC, beside full-size Stable Diffusion.

Both have random weights, which take as long as trained ones. Stable Diffusion draws one picture
in a few steps, and the time of its last step is scaled to 20. It is spared gRPC, the text encoder,
the safety filter and the image extractor.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.untrained_pipeline import FULL_SIZE, untrained_pipeline
from client_app.completion.client import Route, connect
from completion_service.feature_diffusion import (
    MAX_COMPONENTS,
    MAX_HIDDEN,
    FeatureDiffusion,
    Generator,
)
from completion_service.stable_diffusion import STEPS, Painter
from fedweave_core.completion import completion_pb2 as pb

TEXT_WIDTH, IMAGE_WIDTH = 384, 1280  # MiniLM and MobileNetV2


def main(options: list[str]) -> dict:
    parser = argparse.ArgumentParser(prog="python -m benchmarks completion", description=__doc__)
    parser.add_argument("--samples", type=int, default=10_240)
    parser.add_argument("--steps", type=int, default=2, help="Stable Diffusion steps to time")
    arguments = parser.parse_args(options)
    ours = time_feature_diffusion(arguments.samples)
    theirs = time_stable_diffusion(arguments.steps)
    ratio = ours["completions_per_second"] * theirs["stable_diffusion_seconds_per_picture"]
    return {**ours, **theirs, "ratio": round(ratio)}


def time_feature_diffusion(samples: int) -> dict:
    """A real server process, and the devices' client without its cache."""
    embeddings = np.random.default_rng(0).standard_normal((samples, TEXT_WIDTH), np.float32)
    generator = Generator(TEXT_WIDTH, IMAGE_WIDTH, MAX_COMPONENTS, MAX_HIDDEN)
    for tensor in generator.state_dict().values():
        tensor.normal_(0, 0.05)
    generator.text_scale.fill_(1)
    extractor = pb.Extractor(fingerprint="benchmark")
    with tempfile.TemporaryDirectory() as folder:
        FeatureDiffusion(generator, extractor, extractor).save(Path(folder))
        command = [sys.executable, "-m", "fedweave", "completion", "serve", "--model", folder]
        with subprocess.Popen(
            [*command, "--listen", "127.0.0.1:0"], stderr=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stderr
                address = next(line for line in server.stderr if "Serving" in line).split()[-1]
                with connect(Route(address)) as client:
                    service = client.describe("benchmark", pb.DIFFUSION)

                    def rate(count: int, batch: int) -> float:
                        start, done = time.perf_counter(), 0
                        for first in range(0, count, batch):
                            some = embeddings[first : first + batch]
                            seeds = range(first, first + len(some))
                            replies = client.complete(service, pb.DIFFUSION, some, seeds)
                            done += sum(len(reply) == IMAGE_WIDTH for reply in replies)
                        return round(done / (time.perf_counter() - start), 1)

                    return {
                        "completions_per_second": rate(samples, service.max_batch),
                        "completions_per_second_one_at_a_time": rate(min(samples, 100), 1),
                    }
            finally:
                server.terminate()


def time_stable_diffusion(steps: int) -> dict:
    """The backend's own painter, which also shows that its shapes fit the real architecture."""
    painter = Painter(untrained_pipeline(FULL_SIZE), "untrained", steps)
    embeddings = painter.embed(["a photo of a dog"])
    marks = [time.perf_counter()]

    def mark_step() -> bool:
        marks.append(time.perf_counter())
        return True

    [picture] = painter.draw(embeddings, [0], mark_step)
    step, decoding = marks[-1] - marks[-2], time.perf_counter() - marks[-1]
    assert picture is not None
    return {
        "embedding_shape": embeddings.shape[1:],
        "picture_size": picture.size,
        "unet_parameters": painter.pipeline.unet.num_parameters(),
        "stable_diffusion_steps_timed": steps,
        "stable_diffusion_seconds_per_step": round(step, 2),
        "stable_diffusion_seconds_to_decode": round(decoding, 2),
        "stable_diffusion_seconds_per_picture": round(STEPS * step + decoding, 1),
    }
