import os
import threading

import numpy as np
import pytest

from client_app.data.extraction import extract_features
from fedweave_core.errors import DataError, SettingsError
from fedweave_core.samples import Clip, MediaFile, SampleTable, Waveform
from models.extractors.live import Piece, cell_between, live_pieces

NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 6 * 44_100) * np.linspace(0, 1, 6 * 44_100)


@pytest.fixture(scope="module")
def turning(photo):
    return [photo.rotate(6 * index) for index in range(60)]


def test_live_windows_have_the_features_of_a_files(tmp_path, record, extractor, turning):
    path = record(tmp_path / "a.mov", NOISE, 44_100, frames=turning, rotation=90)
    extractors = {"sound": extractor("audio"), "video": extractor("video", options={"frames": 2})}
    pieces = list(live_pieces(path, extractors))
    for name, one in extractors.items():
        own = [piece for piece in pieces if piece.modality == name]
        spans = [(0, 2), (1.25, 3.25), (4, 6)]
        live = [cell_between(own, *span) for span in spans]
        stored = one.extract([MediaFile(path, None, *span) for span in spans])
        np.testing.assert_allclose(one.extract(live), stored, atol=1e-4)
        assert cell_between(own, 7, 9) is None
        table = SampleTable({name: one.modality}, {name: live}, [""] * 3, ["test"] * 3)
        np.testing.assert_allclose(extract_features(table).values[name], stored, atol=1e-4)
    assert live[0].frames[0].shape == (224, 224, 3)


@pytest.mark.parametrize(("name", "kind"), [("a.wav", "audio"), ("a.h264", "video")])
def test_pieces_come_from_a_pipe_before_it_ends(tmp_path, record, extractor, turning, name, kind):
    media = {"sound": NOISE, "rate": 44_100} if kind == "audio" else {"frames": turning}
    content = record(tmp_path / name, video_codec="h264", **media).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    heard, in_time = threading.Event(), []

    def send():
        with pipe.open("wb", buffering=0) as file:
            file.write(content[: len(content) * 3 // 4])
            in_time.append(heard.wait(10))
            file.write(content[len(content) * 3 // 4 :])

    threading.Thread(target=send, daemon=True).start()
    for piece in live_pieces(pipe, {"it": extractor(kind)}):
        heard.set()
        end = piece.end
    assert in_time == [True]
    assert end == pytest.approx(6)


def test_time_goes_on_when_a_camera_restarts(tmp_path, record, extractor, turning):
    path = record(tmp_path / "a.ts", frames=turning[:20], video_codec="h264")
    path.write_bytes(2 * path.read_bytes())
    starts = [piece.start for piece in live_pieces(path, {"video": extractor("video")})]
    np.testing.assert_allclose(starts, np.arange(40) / 10, atol=1e-6)


def test_a_window_over_a_gap_has_no_cell():
    pieces = [Piece("a", t, t + 1, Waveform(np.full(100, t), 100)) for t in (0, 1, 3, 4)]
    assert cell_between(pieces, 1, 4) is None
    assert cell_between(pieces, 3.5, 4.5).samples.tolist() == [3] * 50 + [4] * 50


def test_what_cannot_be_heard_is_named(tmp_path, record, extractor, turning):
    with pytest.raises(DataError, match=r"gone\.wav: cannot be read"):
        next(live_pieces(tmp_path / "gone.wav", {"hum": extractor("audio")}))
    silent = record(tmp_path / "a.mp4", frames=turning[:2])
    with pytest.raises(DataError, match="holds nothing for hum"):
        next(live_pieces(silent, {"hum": extractor("audio")}))
    with pytest.raises(SettingsError, match="'acc' cannot take live"):
        next(live_pieces(silent, {"acc": extractor("signal")}))
    (result,) = extractor("video").extract([Clip([np.asarray(turning[0])], [0], 1)])
    assert "`shrink`" in result.reason
