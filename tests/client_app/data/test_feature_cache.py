import logging
import os
import signal
import sqlite3
import stat
import subprocess
import sys
import time
import zipfile
from contextlib import closing

import numpy as np
import pytest

import fedweave
from client_app.data import feature_cache
from client_app.data.extraction import extract_features
from fedweave_core.errors import DataError, SettingsError
from fedweave_core.modality import Modality
from fedweave_core.samples import MediaFile, SampleTable, Unreadable
from models.extractors import media

PLUGIN = """
import os, signal
import numpy as np
from fedweave_core.schema import Schema
from models.extractors import Extractor
from models.extractors.media import open_media

class Size(Extractor):
    batch_size = 10

    class Options(Schema):
        factor: int = 1

    def features(self, cell):
        if isinstance(cell, str):
            if cell == os.environ.get("DIE_AT"):
                os.kill(os.getpid(), signal.SIGKILL)
            return np.array([int(cell) * self.options.factor])
        with open_media(cell) as file:
            return np.array([sum(file.read()), cell.start or 0])
"""

JOB = """
import sys
from client_app.data.extraction import extract_features
from fedweave_core.modality import Modality
from fedweave_core.samples import SampleTable
modality = Modality(kind="text", extractor=sys.argv[1])
cells = [str(n) for n in range(500)]
features = extract_features(SampleTable({"m": modality}, {"m": cells}, cells, ["train"] * 500))
assert features.values["m"][:, 0].tolist() == list(range(500))
print(features.extracted)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWEAVE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "size.py").write_text(PLUGIN)
    return f"{tmp_path}/size.py:Size"


def extract(kind, cells, rows=None, strict=True, **rest):
    count = len(cells)
    modalities = {"m": Modality(kind=kind, **rest)}
    table = SampleTable(modalities, {"m": cells}, [""] * count, ["train"] * count)
    return extract_features(table, rows, strict=strict)


def vectors(*rows):
    return [None if row is None else np.array(row, np.float32) for row in rows]


def test_rows_come_in_the_order_asked_and_equal_cells_are_extracted_once():
    cells = vectors([1, 2], None, [3, 4], [1, 2])
    features = extract("vector", cells, [2, 1, 3, 0])
    assert features.values["m"].tolist() == [[3, 4], [0, 0], [1, 2], [1, 2]]
    assert features.present["m"].tolist() == [True, False, True, True]
    assert features.extracted == 2
    again = extract("vector", cells, [2, 1, 3, 0])
    assert again.extracted == 0
    np.testing.assert_array_equal(again.values["m"], features.values["m"])


def test_an_empty_column_needs_no_model():
    features = extract("text", [None, "  "], model="/no/such/model")
    assert features.values["m"].shape == (2, 0)
    assert features.fingerprints == {"m": ""}


def test_bad_cells_are_named_counted_and_missing(caplog):
    cells = [*vectors([1], [np.nan], [2], [3]), Unreadable("a.csv: empty")]
    with caplog.at_level(logging.WARNING, "fedweave"):
        features = extract("vector", cells)
    assert features.present["m"].tolist() == [True, False, True, True, False]
    assert features.unreadable == {
        "m": ["sample 2: its features are not finite numbers", "a.csv: empty"]
    }
    assert "2 of 5 cells of 'm'" in caplog.text


def test_a_mostly_unreadable_column_stops_the_run(tmp_path, plugin):
    os.mkfifo(tmp_path / "pipe.jpg")
    names = ["gone.jpg", "pipe.jpg", "size.py"]
    cells = [MediaFile(tmp_path / name) for name in names] + [None] * 9
    with pytest.raises(DataError, match=r"(?s)2 of 3 .*gone\.jpg: no such file"):
        extract("image", cells, extractor=plugin)
    assert len(extract("image", cells, strict=False, extractor=plugin).unreadable["m"]) == 2


def test_cells_of_unequal_width_are_refused():
    with pytest.raises(DataError, match="sample 2 gives 3 features but sample 1 gives 2"):
        extract("vector", vectors([1, 2], [1, 2, 3]))


def test_files_are_found_by_content_and_read_again_only_when_changed(tmp_path, plugin, monkeypatch):
    monkeypatch.setattr(media, "_COARSEST_FILE_CLOCK_NS", 0)
    path = tmp_path / "a.bin"
    path.write_bytes(b"\1\2")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(path, "copy")
    cells = [MediaFile(path), MediaFile(tmp_path / "all.zip", "copy"), MediaFile(path, start=5)]
    first = extract("audio", cells, extractor=plugin)
    assert (first.values["m"].tolist(), first.extracted) == ([[3, 0], [3, 0], [3, 5]], 2)
    with monkeypatch.context() as patch:
        patch.setattr(feature_cache, "open_media", lambda media: pytest.fail("read again"))
        assert extract("audio", cells, extractor=plugin).extracted == 0

    before = path.stat()
    time.sleep(0.02)
    path.write_bytes(b"\4\5")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert extract("audio", cells, extractor=plugin).values["m"][:, 0].tolist() == [9, 3, 9]


def test_a_new_file_is_read_again_as_a_coarse_clock_could_hide_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr(media, "_COARSEST_FILE_CLOCK_NS", 3600 * 10**9)
    (tmp_path / "a.bin").write_bytes(b"1")
    assert media.file_stamp(tmp_path / "a.bin") is None


def test_stretches_of_a_file_and_shapes_of_an_array_have_their_own_keys(tmp_path):
    (path := tmp_path / "a.bin").write_bytes(b"1")
    cells = [MediaFile(path, start=start, end=end) for start, end in ((0, 2), (1, 2), (0, 1))]
    cells += [np.zeros((2, 3)), np.zeros((3, 2)), MediaFile(path), MediaFile(path, gain=0.5)]
    assert len(set(feature_cache.content_keys(cells))) == 7


def test_options_and_code_of_a_plugin_are_in_its_fingerprint(tmp_path, plugin):
    assert extract("text", ["2"], extractor=plugin).values["m"] == 2
    assert extract("text", ["2"], extractor=plugin, options={"factor": 3}).values["m"] == 6
    (tmp_path / "moved.py").write_text(PLUGIN)
    assert extract("text", ["2"], extractor=f"{tmp_path}/moved.py:Size").extracted == 0
    (tmp_path / "edited.py").write_text(PLUGIN.replace("int(cell)", "-int(cell)"))
    assert extract("text", ["2"], extractor=f"{tmp_path}/edited.py:Size").values["m"] == -2


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"kind": "audio", "extractor": "mfc"}, "Did you mean 'mfcc'"),
        ({"kind": "audio", "options": {"coeficients": 3}}, "Did you mean 'coefficients'"),
        ({"kind": "audio", "extractor": "mfcc", "model": "a/b"}, "has no weights"),
        ({"kind": "image", "extractor": "timm"}, "needs a `model`"),
        ({"kind": "text", "extractor": "json:loads"}, "must subclass"),
        ({"kind": "text", "model": "/no/such/model"}, "not a model folder"),
    ],
)
def test_a_wrong_choice_is_explained(choice, message):
    with pytest.raises(SettingsError, match=message):
        extract(cells=["x"], **choice)


def test_extraction_resumes_after_sigkill(plugin):
    command = [sys.executable, "-c", JOB, plugin]
    assert (
        subprocess.run(command, env={**os.environ, "DIE_AT": "333"}).returncode == -signal.SIGKILL
    )
    assert int(subprocess.check_output(command)) == 500 - 330


def test_processes_share_a_new_cache(plugin):
    command = [sys.executable, "-c", JOB, plugin]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert sum(int(job.communicate()[0]) for job in jobs) >= 500
    assert extract("text", [str(n) for n in range(500)], extractor=plugin).extracted == 0


def test_only_the_owner_can_read_the_cache(cache):
    extract("vector", vectors([1]))
    paths = [cache, *cache.rglob("*")]
    assert any(path.suffix == ".sqlite" for path in paths)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths} == {0}


def many(count=300):
    return list(np.random.default_rng(0).normal(size=(count, 50)).astype(np.float32))


def assert_extracts(cells, count=None):
    features = extract("vector", cells)
    np.testing.assert_array_equal(features.values["m"], cells)
    assert count in (None, features.extracted)


@pytest.mark.parametrize(
    "damage",
    [
        "zeroblob(length(value))",
        "substr(value, 1, 101)",
        "x''",
        "CAST(value AS TEXT) || 'x'",
        "7",
        "(SELECT value FROM entries WHERE rowid = 9)",
    ],
)
def test_damaged_values_are_extracted_again(cache, log, damage):
    assert_extracts(many(), 300)
    with closing(sqlite3.connect(*cache.rglob("*.sqlite"))) as database, database:
        database.execute(f"UPDATE entries SET value = {damage} WHERE rowid < 4")
    assert_extracts(many(), 3)
    assert "3 entries of the cache" in log.text
    assert_extracts(many(), 0)


def test_no_damage_to_the_file_changes_the_features(cache):
    assert_extracts(many())
    (database,) = cache.rglob("*.sqlite")
    whole, random = database.read_bytes(), np.random.default_rng(0)
    versions = [b"not a database" * 100, whole[:50_000], whole.replace(b"value", b"v\xfflue")]
    for page in range(0, len(whole), 32768):
        for places in (random.integers(120, size=3), random.integers(32768, size=300)):
            content = np.frombuffer(whole, np.uint8).copy()
            content[page + places] = random.integers(256, size=len(places))
            versions.append(content.tobytes())
    for content in versions:
        database.write_bytes(content)
        assert_extracts(many())
    database.write_bytes(versions[0])
    assert_extracts(many(), 300)
    assert_extracts(many(), 0)


def test_an_unchecked_cache_of_the_first_release_is_not_read(cache):
    assert_extracts(many())
    (cache / "features-v2").rename(cache / "features-v1")
    assert_extracts(many(), 300)


def test_a_cache_that_cannot_be_written_is_still_read(cache, log):
    assert_extracts(many(200))
    (lock,) = cache.rglob("*.lock")
    lock.unlink()
    lock.mkdir()  # permissions would not bind root
    assert_extracts(many(), 100)
    assert_extracts(many(), 100)
    assert log.text.count("Cannot write to the cache") == 1


def test_a_run_and_its_predictions_need_no_cache(train, manifest, monkeypatch):
    cached = train().folder / "model.safetensors"
    monkeypatch.setenv("FEDWEAVE_CACHE", str(manifest / "under a file"))
    folder = train().folder
    assert (folder / "model.safetensors").read_bytes() == cached.read_bytes()
    assert len(fedweave.load(folder).predict(manifest)) > 0


def test_trimming_keeps_what_is_needed_and_drops_what_is_stale(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWEAVE_CACHE", str(tmp_path))
    monkeypatch.setattr(feature_cache, "SPARE_ENTRIES", 2)
    keys = [bytes([number + 1]) * 20 for number in range(9)]
    for name in ("used", "recent", "stale"):
        with feature_cache.open_cache(name) as cache:
            cache.write(dict.fromkeys(keys, np.ones(3)))
    os.utime(next(tmp_path.glob("*/stale.sqlite")), (0, 0))

    def left_after(needed):
        feature_cache.trim_cache({"used": feature_cache.digests_of(needed)})
        with feature_cache.open_cache("used") as cache:
            return sorted(key for key, _ in cache.read(keys))

    assert left_after(keys[:4]) == keys  # nine entries are within twice four, plus two
    assert left_after(keys[:3]) == keys[:3]
    assert {path.stem for path in tmp_path.glob("*/*.sqlite")} == {"used", "recent", "files"}
