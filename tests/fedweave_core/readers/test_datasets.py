import io
import threading
import zipfile
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.experiment import load_settings
from fedweave_core.readers import read_samples
from fedweave_core.readers.datasets import uci_har, ur_fall, watch
from fedweave_core.settings import Settings
from models.extractors.framing import Framing
from models.extractors.pictures import read_picture


def dataset(name, data=None, modalities=None, **options):
    values = {"dataset": name, "data": data, "modalities": modalities or {}}
    return read_samples(load_settings(None, values | {"dataset-options": options}))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


def har_files():
    files = {}
    for side, subject in (("train", 1), ("test", 2)):
        base = f"UCI HAR Dataset/{side}"
        files[f"{base}/subject_{side}.txt"] = f"{subject}\r\n" * 10
        files[f"{base}/y_{side}.txt"] = "1\r\n" * 5 + "6\r\n" * 5
        for s, signal in enumerate(("total_acc", "body_gyro", "body_acc")):
            for a, axis in enumerate("xyz"):
                row = f"  {10 * s + a}.0e+000 {10 * s + a + 2}.0e+000\r\n"
                files[f"{base}/Inertial Signals/{signal}_{axis}_{side}.txt"] = row * 10
    return files


def test_the_demo_holds_out_subjects_for_validation_and_test():
    table = dataset("watch")
    assert Counter(table.splits) == {"train": 993, "val": 529, "test": 707}
    assert table.held_out == {"val": "groups", "test": "groups"} and table.carved == {"val"}
    assert len(set(zip(table.groups, table.splits, strict=True))) == 10
    assert set(table.devices) == {"", *(f"subject-{n}" for n in range(1, 8))}
    halves = {"train": set(), "val": set(), "test": set()}
    for window, split in zip(table.cells["acc"], table.splits, strict=True):
        halves[split] |= {window[step : step + 5].tobytes() for step in range(196)}
    assert halves["train"].isdisjoint(halves["val"] | halves["test"])


def test_a_changed_demo_file_is_not_unpickled(monkeypatch):
    monkeypatch.setattr(watch, "SHA256", "0")
    monkeypatch.setattr(np, "load", lambda *_, **__: pytest.fail("loaded"))
    with pytest.raises(DataError, match="was not opened"):
        dataset("watch")


def test_modalities_select_and_configure():
    table = dataset("watch", modalities={"gyro": {"kind": "signal", "extractor": "lstm"}})
    assert list(table.cells) == ["gyro"]
    assert (table.modalities["gyro"].extractor, table.modalities["gyro"].rate) == ("lstm", 50)
    with pytest.raises(SettingsError, match="Did you mean 'gyro'"):
        dataset("watch", modalities={"giro": "signal"})
    with pytest.raises(SettingsError, match="kind signal"):
        dataset("watch", modalities={"gyro": "audio"})


@pytest.mark.parametrize("form", ["folder", "zip", "nested"])
def test_uci_har_is_read_in_each_form(tmp_path, form):
    inner = zipped(har_files())
    archives = {"zip": inner, "nested": zipped({"a.names": "", "UCI HAR Dataset.zip": inner})}
    data = write(tmp_path, har_files() if form == "folder" else archives)
    data = data if form == "folder" else data / form
    table = dataset("uci-har", data)
    assert table.cells["gyro"][0].tolist() == [[10, 11, 12], [12, 13, 14]]
    assert table.labels[4:6] == ["walking", "lying"]
    assert Counter(zip(table.splits, table.devices, strict=True)) == {
        ("train", "subject-01"): 8,
        ("val", "subject-01"): 2,
        ("test", ""): 10,
    }
    matched = dataset("uci-har", data, matched=True).cells["acc"][0]
    np.testing.assert_allclose(matched, [[-1] * 3, [1] * 3], atol=1e-4)
    assert dataset("uci-har", data, {"body_acc": "signal"}).cells["body_acc"][0][0, 0] == 20


def test_uci_har_is_downloaded_once_and_a_broken_download_is_not_kept(tmp_path, monkeypatch):
    served = write(tmp_path / "served", {"har.zip": zipped(har_files())[:-40]})
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("FEDWEAVE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(uci_har, "URL", f"http://127.0.0.1:{server.server_port}/har.zip")
    try:
        with pytest.raises(DataError, match="not a whole zip"):
            dataset("uci-har")
        write(served, {"har.zip": zipped(har_files())})
        with monkeypatch.context() as patch, pytest.raises(DataError, match="far larger"):
            patch.setattr(uci_har, "ZIP_BYTES", 100)
            dataset("uci-har")
        assert len(dataset("uci-har")) == 20
        (served / "har.zip").unlink()
        assert len(dataset("uci-har")) == 20
    finally:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize(
    "name", ["crisis-mmd", "fsdd", "mvsa-single", "oxford-pet", "ucf101", "ur-fall"]
)
def test_a_data_set_says_where_to_get_it(name, tmp_path):
    with pytest.raises(SettingsError, match=r"https://.*--set data="):
        dataset(name)
    with pytest.raises(DataError, match="holds no"):
        dataset(name, tmp_path)


def test_crisis_mmd_keeps_quotes_and_finds_its_pictures(tmp_path):
    rows = 'tweet_id\ttweet_text\timage\tlabel_image\n1\t"Fire &amp; ash\tdata_image/1.jpg\tx\n'
    lists = {f"split/task_humanitarian_text_img_{s}.tsv": rows for s in ("train", "dev", "test")}
    write(tmp_path / "CrisisMMD_v2.0", lists)
    with pytest.raises(DataError, match="For text alone"):
        dataset("crisis-mmd", tmp_path)
    write(tmp_path / "CrisisMMD_v2.0", {"data_image/1.jpg": ""})
    table = dataset("crisis-mmd", tmp_path)
    assert table.cells["text"] == ['"Fire & ash'] * 3
    assert table.cells["image"][0].path.exists()


def test_crisis_mmd_reads_its_lists_from_the_nested_zip(tmp_path):
    rows = "tweet_id\ttweet_text\timage\tlabel_image\n1\t{} é\tdata_image/1.jpg\tx\n"
    names = {s: f"task_humanitarian_text_img_{s}.tsv" for s in ("train", "dev", "test")}
    lists = {f"crisismmd_datasplit_all/{name}": rows.format(s) for s, name in names.items()}
    lists[f"__MACOSX/crisismmd_datasplit_all/._{names['train']}"] = "\0"
    files = {"crisismmd_datasplit_all.zip": zipped(lists), "data_image/1.jpg": ""}
    folder = write(tmp_path / "CrisisMMD_v2.0", files)
    table = dataset("crisis-mmd", tmp_path)
    assert table.cells["text"] == ["train é", "dev é", "test é"]
    assert table.cells["image"][0].path.exists()
    with pytest.raises(DataError, match=r"holds no crisismmd_datasplit_agreed_label\.zip"):
        dataset("crisis-mmd", tmp_path, agreed=True)
    write(folder, {"crisismmd_datasplit_all.zip": zipped(lists)[:-40]})
    with pytest.raises(DataError, match=r"all\.zip is not as the official"):
        dataset("crisis-mmd", tmp_path)


def test_ucf101_can_keep_the_classes_with_sound(public_data):
    table = dataset("ucf101", public_data / "ucf101", split="clips", with_sound=True)
    assert set(table.labels) == {"ApplyEyeMakeup", "Archery", "HeadMassage", "LongJump"}
    assert all(clip.path.parent.name in table.labels for clip in table.cells["video"])


def test_ur_fall_has_one_scale_of_depth(tmp_path):
    write(tmp_path, {f"urfall-cam0-{kind}s.csv": f"{kind}-01,1,0\n" for kind in ("fall", "adl")})
    for kind, white in (("fall", 6000), ("adl", 7000)):
        (folder := tmp_path / f"{kind}-01-cam0-d").mkdir()
        wall = np.full((8, 8), 65535 * 4200 / white).astype(np.uint16)
        Image.fromarray(wall).save(folder / f"{folder.name}-001.png")

    def millimetres(**more):
        table = ur_fall.read(Settings.parse({"dataset": "ur-fall", "data": tmp_path, **more}))
        framing = Framing(8, 8, mean=(0, 0, 0), std=(1, 1, 1))
        return [7000 * read_picture(cell, framing).mean() for cell in table.cells["depth"]]

    assert millimetres() == pytest.approx([4200, 4200], abs=1)
    assert millimetres(split_version=1) == pytest.approx([4900, 4200], abs=1)


def test_ucf101_matches_folders_of_another_case(tmp_path):
    clips = [f"HandstandPushups/v_HandStandPushups_g{g:02}_c01.avi" for g in range(1, 5)]
    files = {f"UCF-101/{clip.replace('Handstand', 'HandStand')}": "" for clip in clips}
    files["lists/classInd.txt"] = ""
    files["lists/testlist01.txt"] = f"{clips[0]}\r\n"
    files["lists/trainlist01.txt"] = "".join(f"{clip} 37\r\n" for clip in clips[1:])
    table = dataset("ucf101", write(tmp_path, files))
    assert Counter(table.splits) == {"train": 2, "val": 1, "test": 1}
    assert list(table.cells) == ["video", "video_sound"]
    assert all(clip.path.exists() for clip in table.cells["video"])


def test_oxford_pet_takes_captions_by_stem(tmp_path):
    files = {f"images/Bengal_{n}.jpg": "" for n in (1, 2)}
    files |= {
        "annotations/trainval.txt": "Bengal_1 1\nBengal_3 1",
        "annotations/test.txt": "Bengal_2 1",
    }
    write(tmp_path, files | {"captions.csv": "image,caption\nBengal_2.jpg,a cat\n"})
    table = dataset("oxford-pet", tmp_path, captions=str(tmp_path / "captions.csv"))
    assert (table.labels, table.cells["text"]) == (["bengal"] * 2, [None, "a cat"])


def test_a_plug_in_reader_gets_validation_and_is_checked(tmp_path):
    source = """
from fedweave_core.modality import Modality
from fedweave_core.samples import SampleTable

def read(settings):
    notes = [str(n) for n in range(settings.dataset_options["notes"])]
    splits = ["train"] * 18 + ["test"] * 2
    return SampleTable({"note": Modality(kind="text")}, {"note": notes}, ["a", "b"] * 10, splits)
"""
    reader = f"{write(tmp_path, {'mine.py': source}) / 'mine.py'}:read"
    assert set(dataset(reader, notes=20).splits) == {"train", "val", "test"}
    with pytest.raises(DataError, match="one entry per label"):
        dataset(reader, notes=19)


@pytest.mark.parametrize(
    ("name", "modalities", "classes", "sizes"),
    [
        ("crisis-mmd", {"text": "text"}, 8, (13608, 2237, 2237)),
        ("fsdd", None, 10, (2000, 500, 500)),
        ("mvsa-single", None, 3, (3023, 552, 936)),
    ],
)
def test_public_splits_are_fixed(public_data, name, modalities, classes, sizes):
    table = dataset(name, public_data / name, modalities)
    assert len(set(table.labels)) == classes
    assert tuple(map(table.splits.count, ("train", "val", "test"))) == sizes


def test_ur_fall_is_split_by_sequence(public_data):
    table = dataset("ur-fall", public_data / "ur-fall")
    sequences = set(zip(table.groups, table.splits, strict=True))
    counts = Counter((sequence[:3], split) for sequence, split in sequences)
    assert [counts["fal", split] for split in ("train", "val", "test")] == [18, 6, 6]
    assert [counts["adl", split] for split in ("train", "val", "test")] == [24, 8, 8]
    assert table.cells["acc"][0].shape == (64, 3)
