import av
import numpy as np
import pytest
from PIL import Image

from fedweave_core.modality import Modality
from models.extractors import make_extractor


@pytest.fixture(scope="session")
def extractor():
    """Make an extractor from a kind, and the rest of a modality's long form."""
    return lambda kind, models_dir=None, **rest: make_extractor(
        Modality(kind=kind, **rest), models_dir=models_dir
    )


@pytest.fixture(scope="session")
def cosine():
    return lambda a, b: float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


@pytest.fixture(scope="session")
def photo():
    """Smooth blobs of colour, unlike any of their rotations."""
    colours = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((320, 240), Image.Resampling.BICUBIC)


@pytest.fixture(scope="session")
def record():
    """Write a media file from sound (channels by samples), pictures at 10 a second, or both."""

    def write(path, sound=None, rate=16_000, codec="pcm_s16le", frames=(), rotation=0, **options):
        video_codec = options.pop("video_codec", "mpeg4")
        encoding = options.pop("encoding", {})
        with av.open(path, "w", options=options) as container:
            if frames:
                video = container.add_stream(video_codec, rate=10, options=encoding)
                video.width, video.height = frames[0].size
                if video_codec == "mjpeg":
                    video.pix_fmt = "yuvj420p"
                video.bit_rate = 4_000_000
                if rotation:
                    video.set_display_rotation(rotation)
            if sound is not None:
                planes = np.atleast_2d(sound).astype(np.float32)
                layout = ["mono", "stereo"][len(planes) - 1]
                audio = container.add_stream(codec, rate=rate, layout=layout)
                block = av.AudioFrame.from_ndarray(planes, "fltp", layout)
                block.sample_rate, block.pts = rate, 0
                container.mux([*audio.encode(block), *audio.encode()])
            for frame in frames:
                container.mux(video.encode(av.VideoFrame.from_image(frame)))
            if frames:
                container.mux(video.encode())
        return path

    return write
