import io
import struct

import av
import numpy as np
import pytest
from PIL import Image

from fedweave_core.errors import DataError
from fedweave_core.experiment import load_settings
from fedweave_core.media.duration import media_duration
from fedweave_core.readers import read_samples
from fedweave_core.samples import MediaFile
from models.extractors import streams
from models.extractors.framing import Framing
from models.extractors.pictures import read_picture

WHOLE = Framing(480, 320)
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 8 * 16_000)
IN_ORDER = {"video_codec": "h264", "encoding": {"bf": "0", "g": "15"}}


def numbered(count):
    grain = np.random.default_rng(0).integers(-4, 5, (count, 48, 64, 1))
    levels = 10 + 2 * np.arange(count).reshape(-1, 1, 1, 1) + grain
    return [Image.fromarray(frame.repeat(3, 2).astype(np.uint8)) for frame in levels]


def numbers(media, count):
    return [(np.mean(frame) - 10) / 2 for frame in streams.read_frames(media, count)]


def cut(path, share, tail=b""):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)] + tail)
    return path


@pytest.mark.parametrize(
    ("name", "options", "rate"),
    [
        ("a.h264", {"video_codec": "h264"}, 10),
        ("a.h264", IN_ORDER, 10),
        ("a.h265", {"video_codec": "hevc", "encoding": {"x265-params": "log-level=none"}}, 10),
        ("a.mjpeg", {"video_codec": "mjpeg"}, 25),
    ],
)
def test_a_raw_stream_is_cut_into_windows(tmp_path, record, log, name, options, rate):
    record(tmp_path / name, frames=numbered(100), **options)
    (tmp_path / "samples.csv").write_text(f"label,split,clip\na,train,{name}\nb,test,other\n")
    record(tmp_path / "b.avi", frames=numbered(20)).rename(tmp_path / "other")
    clip = {"kind": "video", "window": "2s", "sound": False}
    settings = load_settings(None, {"data": tmp_path / "samples.csv", "modalities": {"clip": clip}})
    cells = read_samples(settings).cells["clip"]
    windows = sorted((c for c in cells if c.path.name == name), key=lambda cell: cell.start)
    middles = [number for window in windows for number in numbers(window, 1)]
    np.testing.assert_allclose(middles, range(rate, 100, 2 * rate), atol=2)
    assert ("give no frame rate" in log.text) == (rate == 25)


def test_a_late_window_of_a_raw_stream_decodes_only_its_own_frames(tmp_path, record, monkeypatch):
    path = record(tmp_path / "a.h264", frames=numbered(100), **IN_ORDER)
    with av.open(path) as container:
        frames = [frame.to_image() for frame in container.decode()]
    decode, decoded = streams._decoded, []
    monkeypatch.setattr(streams, "_decoded", lambda p: (decoded.append(f) or f for f in decode(p)))
    assert list(streams.read_frames(MediaFile(path, start=8, end=10), 2)) == frames[85::10]
    assert len(decoded) < 40


@pytest.mark.parametrize("tail", [b"", bytes(200_000)], ids=["cut", "zeros"])
@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]
)
def test_a_video_that_was_cut_short_does_not_freeze(tmp_path, record, log, name, options, tail):
    path = record(tmp_path / name, frames=numbered(100), **options)
    assert media_duration(path) == pytest.approx(10)
    assert not log.text
    seconds = media_duration(cut(path, 0.6, tail))
    assert 4 < seconds < 7
    assert f"{name} was cut short. Its first {seconds:.1f} s are used" in log.text
    np.testing.assert_allclose(numbers(MediaFile(path), 2), [2.5 * seconds, 7.5 * seconds], atol=3)
    with pytest.raises(DataError, match="no video after 8 s"):
        numbers(MediaFile(path, start=8, end=10), 1)


def test_an_unfinished_mp4_is_explained(tmp_path, record):
    path = cut(record(tmp_path / "a.mp4", frames=numbered(20)), 0.6)
    assert "has no index" in media_duration(path).reason


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "mp3")]
)
def test_sound_that_was_cut_short_says_so(tmp_path, record, log, name, codec):
    path = record(tmp_path / name, NOISE, codec=codec)
    streams.read_sound(MediaFile(path), 16_000)
    assert not log.text
    sound = streams.read_sound(MediaFile(cut(path, 0.5)), 16_000)
    assert log.text.count(f"{name} was cut short") == 1
    assert media_duration(path) == pytest.approx(len(sound) / 16_000, abs=0.1)


@pytest.mark.parametrize("size", [0, 2000, 32_000, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_with_an_unfinished_header_is_read_to_its_end(tmp_path, record, log, size):
    path = record(tmp_path / "a.wav", NOISE)
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.index(b"data") + 4, size)
    path.write_bytes(content)
    np.testing.assert_allclose(streams.read_sound(MediaFile(path), 16_000), NOISE, atol=1e-4)
    assert media_duration(path) == pytest.approx(8)
    assert not log.text


@pytest.mark.parametrize("after", [b"guan\x10\0\0\0" + b"x" * 16, b"TAG" + b"x" * 125, bytes(9000)])
def test_what_follows_a_finished_wav_is_not_sound(tmp_path, record, after):
    path = cut(record(tmp_path / "a.wav", NOISE), 1, after)
    assert len(streams.read_sound(MediaFile(path), 16_000)) == len(NOISE)


def test_a_playlist_in_disguise_has_no_duration(tmp_path, record, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(tmp_path / "whole.mp4", frames=numbered(10))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    assert "list.mp4: cannot be decoded" in media_duration(tmp_path / "list.mp4").reason


@pytest.fixture
def jpeg(tmp_path, photo):
    def read(keep, tail=b"", **options):
        photo.resize((320, 480)).save(content := io.BytesIO(), "JPEG", quality=95, **options)
        (tmp_path / "a.jpg").write_bytes(content.getvalue()[:keep] + tail)
        return read_picture(MediaFile(tmp_path / "a.jpg"), WHOLE)

    return read


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("tail", [b"", b"\xff", bytes(4096)], ids=["none", "half", "zeros"])
def test_a_jpeg_needs_no_end_marker(jpeg, log, options, tail):
    np.testing.assert_array_equal(jpeg(-2, tail, **options), jpeg(None, **options))
    assert not log.text


def test_a_jpeg_without_its_last_rows_is_used_with_a_warning(jpeg, log):
    np.testing.assert_array_equal(jpeg(-200)[:, :450], jpeg(None)[:, :450])
    assert "a.jpg was cut short. It is used without its last 4%" in log.text


@pytest.mark.parametrize("tail", [b"", b"\xff\xd9", bytes(10**5)], ids=["none", "marker", "zeros"])
def test_half_a_jpeg_is_not_taken_for_a_whole_one(jpeg, tail):
    with pytest.raises(DataError, match=r"a\.jpg: cut short"):
        jpeg(12_000, tail)


def test_a_grey_jpeg_is_whole(tmp_path, log):
    Image.new("RGB", (64, 64), (128, 128, 128)).save(tmp_path / "a.jpg")
    assert read_picture(MediaFile(tmp_path / "a.jpg"), WHOLE).std((1, 2)).max() < 1e-5
    assert not log.text
