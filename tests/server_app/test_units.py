"""Devices whose loggers differ in layout or unit."""

import numpy as np

from fedweave_core.modality import Modality
from fedweave_core.protocol.declaration import Declaration, Device
from fedweave_core.protocol.model_spec import Sensor
from fedweave_core.readers.signals.reader import SignalReader
from fedweave_core.settings import Settings
from models.extractors.signal import Convolutions
from server_app.nodes import admission

STEPS = np.random.default_rng(0).normal(size=(50, 2)).round(3)


def declare(folder, name, header, row="{0},{1},{2}", **settings):
    lines = [row.format(n / 50, *step) for n, step in enumerate(STEPS)]
    (folder / name).write_text("\n".join([header, *lines]))
    given = Modality.parse({"kind": "signal", **settings})
    modality = SignalReader(folder.joinpath, str).read(given, [name], learn=True)[0]
    sensor = Sensor(modality=modality, features=1, fingerprint=Convolutions(modality).fingerprint)
    devices = [Device(name=name, modalities=["acc"], samples=1)]
    return Declaration(
        name=name,
        shares=None,
        revision="1",
        sensors={"acc": sensor},
        order=["acc"],
        devices=devices,
    )


def objections(monkeypatch, nodes):
    monkeypatch.setattr(admission, "is_usable_key", lambda key: True)
    spec = admission.agree(nodes, Settings())
    return [admission.objection(node, [], spec) for node in nodes]


def test_a_device_in_another_unit_is_told_the_remedy(tmp_path, monkeypatch):
    headers = {"a": "t,x,y", "b": "t,x (m/s2),y (m/s2)", "c": "t,X [g],Y [g]", "d": "t,x,y\ns,G,G"}
    nodes = [declare(tmp_path, name, header) for name, header in headers.items()]
    plain, other, *usual = objections(monkeypatch, nodes)
    assert "is in m/s2, and the run's in g. Give 'acc' its `units`" in other
    assert [plain, *usual] == [""] * 3
    nodes = [declare(tmp_path, name, header, units="g") for name, header in headers.items()]
    assert objections(monkeypatch, nodes) == [""] * 4


def test_loggers_of_other_layouts_agree(tmp_path, monkeypatch):
    unheaded = ["{0},{1},{2}", "7 walk {0} {1} {2}", "{1};{2};{0}"]
    nodes = [declare(tmp_path, f"n{n}", "", row) for n, row in enumerate(unheaded)]
    assert objections(monkeypatch, nodes) == [""] * 3
    settings = {"rate": 50, "channels": ["x", "y"]}
    layouts = [("", row) for row in [*unheaded, "{1},{2}"]] + [("y,time,x", "{2},{0},{1}")]
    nodes = [declare(tmp_path, f"n{n}", *own, **settings) for n, own in enumerate(layouts)]
    assert objections(monkeypatch, nodes) == [""] * 5
