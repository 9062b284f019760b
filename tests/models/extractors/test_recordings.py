import wave
import zipfile

import numpy as np
import pytest
from PIL import Image

from client_app.data.extraction import extract_features
from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.samples import MediaFile, SampleTable, Unreadable
from models.extractors import audio, streams


def melody(rate, seconds=1.0, pitch=300):
    time = np.arange(round(rate * seconds)) / rate
    phase = 2 * np.pi * pitch * (time + 0.2 * time**2)
    return 0.25 * np.sin(np.pi * time / seconds) * sum(np.sin(n * phase) / n for n in range(1, 7))


def greys(count):
    return [Image.new("RGB", (64, 48), (2 * index,) * 3) for index in range(count)]


@pytest.mark.parametrize(
    ("name", "codec", "rate", "channels"),
    [
        ("a.wav", "pcm_s16le", 44_100, 2),
        ("a.wav", "pcm_s24le", 96_000, 1),
        ("a.wav", "pcm_f32le", 22_050, 1),
        ("a.wav", "pcm_u8", 8000, 1),
        ("a.flac", "flac", 48_000, 2),
        ("a.mp3", "mp3", 44_100, 2),
        ("a.m4a", "aac", 44_100, 1),
        ("a.ogg", "libopus", 48_000, 1),
    ],
)
def test_a_recording_sounds_the_same_in_any_format(
    tmp_path, extractor, record, name, codec, rate, channels
):
    path = record(tmp_path / name, [melody(rate)] * channels, rate, codec)
    files = [
        record(tmp_path / "clean.wav", melody(16_000)),
        record(tmp_path / "higher.wav", melody(16_000, pitch=340)),
        path.rename(tmp_path / "misnamed.wav"),
    ]
    clean, higher, variant = extractor("audio").extract([MediaFile(file) for file in files])
    assert np.linalg.norm(variant - clean) < 0.25 * np.linalg.norm(higher - clean)


def test_wavs_of_0_1_and_160_samples(tmp_path, extractor):
    for count in (0, 1, 160):
        with wave.open(str(tmp_path / f"{count}.wav"), "wb") as file:
            file.setparams((1, 2, 44_100, count, "NONE", ""))
            file.writeframes(bytes(2 * count))
    cells = [MediaFile(tmp_path / f"{count}.wav") for count in (0, 1, 160)]
    empty, *short = extractor("audio").extract(cells)
    assert "0.wav" in empty.reason
    assert np.shape(short) == (2, 200)
    assert np.isfinite(short).all()


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize("start", [0.5, 6.25])
def test_start_and_end_cut_at_the_sample(tmp_path, record, name, start):
    sound = np.random.default_rng(0).uniform(-0.5, 0.5, 8 * 16_000)
    path = record(tmp_path / name, sound, codec="flac" if "flac" in name else "pcm_s16le")
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, name)
    cut = streams.read_sound(MediaFile(tmp_path / "all.zip", name, start, start + 1), 16_000)
    np.testing.assert_allclose(cut, sound[round(start * 16_000) :][:16_000], atol=1e-4)


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s24le"), ("a.flac", "flac")])
def test_a_recording_that_was_cut_short_keeps_what_it_has(tmp_path, record, name, codec):
    path = record(tmp_path / name, melody(16_000, 4), codec=codec)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])
    assert 16_000 < len(streams.read_sound(MediaFile(path), 16_000)) < 48_000


def test_a_long_recording_must_be_cut(tmp_path, record, monkeypatch):
    monkeypatch.setattr(streams, "MAX_SECONDS", 2)
    path = record(tmp_path / "long.wav", melody(16_000, 5))
    with pytest.raises(DataError, match=r"long\.wav: over .* `start` and `end`"):
        streams.read_sound(MediaFile(path), 16_000)
    assert len(streams.read_sound(MediaFile(path, start=4), 16_000)) == 16_000
    with pytest.raises(DataError, match="no sound after 9 s"):
        streams.read_sound(MediaFile(path, start=9), 16_000)


def test_a_video_with_too_large_frames_is_refused(tmp_path, record, monkeypatch):
    monkeypatch.setattr(streams, "MAX_PIXELS", 64 * 48 - 1)
    with pytest.raises(DataError, match="megapixels"):
        next(streams.read_frames(MediaFile(record(tmp_path / "a.mp4", frames=greys(1))), 1))


@pytest.mark.parametrize("kind", ["audio", "video"])
def test_what_is_no_recording_is_named(tmp_path, extractor, record, kind):
    whole = record(tmp_path / "whole.mp4", melody(16_000), codec="aac", frames=greys(10))
    contents = {
        "empty.mp4": b"",
        "cut.mp4": whole.read_bytes()[:900],
        "notes.txt": b"Some notes\n" * 200,
        "list.mp4": b"ffconcat version 1.0\nfile whole.mp4\n",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        (result,) = extractor(kind).extract([MediaFile(tmp_path / name)])
        assert isinstance(result, Unreadable)
        assert name in result.reason


@pytest.mark.parametrize(("rate", "size"), [(8000, 256), (16_000, 512), (44_100, 2048)])
def test_the_mel_filters_are_librosas(rate, size):
    from librosa.filters import mel

    expected = mel(sr=rate, n_fft=size, n_mels=40, dtype=np.float64)
    np.testing.assert_allclose(audio._mel_filters(rate, size).T, expected, atol=1e-12)


@pytest.mark.slow  # librosa compiles for 20 s
def test_the_mfccs_are_librosas():
    import librosa

    sound = melody(16_000)
    mel = librosa.feature.melspectrogram(
        y=sound, sr=16_000, n_fft=512, win_length=400, hop_length=160, n_mels=40
    )
    expected = librosa.feature.mfcc(S=librosa.power_to_db(mel, top_db=50), n_mfcc=40)
    np.testing.assert_allclose(
        audio.cepstrum(audio.mel_power(sound, 16_000)).T, expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"video_codec": "h264"}),
        ("a.avi", {}),
        ("a.ts", {"video_codec": "h264"}),
        ("a.mkv", {"live": "1"}),
        ("a.h264", {"video_codec": "h264"}),
    ],
)
def test_frames_are_spread_over_the_clip(tmp_path, record, name, options):
    path = record(tmp_path / name, frames=greys(120), **options)

    def numbers(count, **span):
        return [np.mean(f) / 2 for f in streams.read_frames(MediaFile(path, **span), count)]

    np.testing.assert_allclose(numbers(3), [20, 60, 100], atol=2.5)
    np.testing.assert_allclose(numbers(2, start=8, end=10), [85, 95], atol=2.5)
    with pytest.raises(DataError, match="no video after 20 s"):
        numbers(2, start=20)


def test_a_phone_video_is_turned_upright(tmp_path, extractor, record, photo, cosine):
    sideways = photo.transpose(Image.Transpose.ROTATE_90)
    path = record(tmp_path / "a.mov", frames=[sideways], rotation=-90)
    (frame,) = streams.read_frames(MediaFile(path), 1)
    assert np.abs(np.asarray(frame, float) - np.asarray(photo)).mean() < 4
    (clip,) = extractor("video", options={"frames": 2}).extract([MediaFile(path)])
    assert cosine(clip, extractor("image").extract_images([frame])[0]) > 0.9999


def test_a_silent_film_lacks_sound_and_is_not_unreadable(tmp_path, record):
    clips = [
        MediaFile(record(tmp_path / "1.mp4", frames=greys(3))),
        MediaFile(record(tmp_path / "2.mp4", frames=greys(4))),
        MediaFile(record(tmp_path / "3.mp4", melody(16_000), codec="aac", frames=greys(3))),
    ]
    table = SampleTable({"sound": Modality(kind="audio")}, {"sound": clips}, [""] * 3, ["test"] * 3)
    features = extract_features(table)
    assert features.present["sound"].tolist() == [False, False, True]
    assert not features.unreadable
    assert extract_features(table).extracted == 0
