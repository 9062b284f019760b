"""The docs' Python samples run as printed, among stand-ins for the files that they name."""

import pkgutil
import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from PIL import Image

import fedweave
from tests.toy import write_manifest

ROOT = Path(__file__).parents[1]
PAGES = {
    p.name: p.read_text("utf-8") for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FILE_SUFFIXES = (".csv", ".json", ".jsonl", ".md", ".onnx", ".py", ".safetensors", ".toml", ".yaml")
TINY = {"devices": 3, "rounds": 2}

STAND_INS = {
    "experiment.yaml": """
        data: samples.csv
        modalities: {photo: image, note: text, wrist: signal}
        devices: 3
        rounds: 2
    """,
    "study.yaml": """
        settings: {dataset: "archive.py:read", devices: 3, rounds: 2}
        grid: {learning-rate: [0.1]}
    """,
    "uci-har.zip": "",
    "archive.py": """
        import numpy as np
        from fedweave_core.modality import Modality
        from fedweave_core.samples import SampleTable

        def read(settings):
            return SampleTable(
                modalities={"acc": Modality(kind="vector")},
                cells={"acc": [np.array([n % 2, n / 60]) for n in range(60)]},
                labels=["sit", "walk"] * 30,
                splits=["train", "val", "test"] * 20,
            )
    """,
}


def samples(text):
    """Each Python block, after blank lines that give a traceback the page's line numbers."""
    return [
        "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        for block in re.finditer(r"^ *```python\n(?P<code>.*?)^ *```", text, re.M | re.S)
    ]


class EchoGrid:
    """Nodes of someone's own Flower app, which send back the weights that they get."""

    def __init__(self, nodes):
        self.nodes = list(nodes)

    def get_node_ids(self):
        return self.nodes

    def send_and_receive(self, messages, timeout=None):
        metrics = MetricRecord({"num-examples": 5})
        return [
            Message(RecordDict({"arrays": m.content["arrays"], "metrics": metrics}), reply_to=m)
            for m in messages
        ]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("docs"), np.random.default_rng(0), []
    for n in range(36):
        label, colour, pitch = [("cat", (200, n, 0), 0.4), ("dog", (0, n, 200), 1.6)][n % 2]
        split = ["train", "train", "test"][n % 3]
        photo, wrist = f"photos/{split}/{label}/{n}.jpg", f"{n}.npy"
        (folder / photo).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), colour).save(folder / photo)
        np.save(
            folder / wrist, np.sin(pitch * np.arange(64))[:, None] + rng.normal(0, 0.1, (64, 3))
        )
        rows.append((label, split, photo, f"{label} number {n}", wrist))
    table = pd.DataFrame(rows, columns=["label", "split", "photo", "note", "wrist"])
    table.to_csv(folder / "samples.csv", index=False)
    table.drop(columns=["label", "split"]).head(4).to_csv(folder / "new.csv", index=False)
    for name, text in STAND_INS.items():
        (folder / name).write_text(textwrap.dedent(text))
    return folder


@pytest.fixture
def workplace(stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if samples(text)])
def test_a_pages_samples_run_in_order(page, workplace, monkeypatch):
    blocks = samples(PAGES[page])
    code = "".join(blocks)
    if "runs/first" in code and 'out="runs/first"' not in code:
        fedweave.run("experiment.yaml", out="runs/first")
    for name in ("_run_id", "_task_id", "_node_id"):  # Flower builds no Message outside a run
        monkeypatch.setattr(TaskIdentity, name, 1)
    sensors = {2: {"photo"}, 3: {"note"}, 4: {"photo", "note"}}
    names = {
        "fedweave": fedweave,
        "grid": EchoGrid(sensors),
        "initial_arrays": ArrayRecord([np.zeros(3, np.float32)]),
        "sensors": sensors,
    }
    for block in blocks:
        exec(compile(block, page, "exec"), names)


def plug_in(definition):
    """Save the sample that holds `definition` as a user would, and name what it defines."""
    (block,) = [b for text in PAGES.values() for b in samples(text) if re.search(definition, b)]
    Path("mine.py").write_text(block, "utf-8")
    return f"mine.py:{re.search(definition, block)[1]}"


def test_the_reader_feeds_a_run(workplace):
    reader = plug_in(r"def (\w+)\(settings\)")
    assert fedweave.run(dataset=reader, data="photos", out="run", **TINY).summary["macro_f1"] > 0.9


def test_the_extractor_feeds_a_run(workplace):
    extractor = plug_in(r"class (\w+)\(Extractor\)")
    modalities = {"wrist": {"kind": "signal", "extractor": extractor, "options": {"bins": 64}}}
    result = fedweave.run(data="samples.csv", modalities=modalities, out="run", **TINY)
    assert result.summary["macro_f1"] > 0.9


@pytest.mark.parametrize("base", ["PortableHead", "Head"])
def test_the_head_learns_and_predicts(workplace, base):
    head, data = plug_in(rf"class (\w+)\({base}\)"), write_manifest(Path("toy.csv"))
    settings = {"modalities": {"wrist": "vector", "ankle": "vector"}, "devices": 3, "rounds": 5}
    fedweave.run(data=data, head=head, start="random", out="run", **settings)
    table = fedweave.load("run").predict(data)
    assert (table["prediction"] == table["label"]).mean() > 0.8


def dotted_paths():
    for text in PAGES.values():
        prose = re.sub(r"group\s+`.*?`", "", text)  # an entry point group is not a module
        for path in re.findall(r"`([A-Za-z_]\w*(?:\.\w+)+)[`(]", prose):
            is_ours = (ROOT / path.partition(".")[0] / "__init__.py").exists()
            if is_ours and not path.endswith(FILE_SUFFIXES):
                yield path


@pytest.mark.parametrize("path", sorted(set(dotted_paths())))
def test_a_dotted_path_resolves(path):
    pkgutil.resolve_name(path)
