"""Small data sets and fleets that train in a moment."""

import csv
import json
import zlib
from collections import defaultdict

import numpy as np
from flwr.app import Message
from flwr.clientapp import ClientApp

from client_app.node import release, serve
from fedweave.flower.in_process import InProcessGrid
from fedweave_core.experiment import load_settings
from fedweave_core.protocol.envelope import packet_bytes, packet_record
from fedweave_core.protocol.messages.base import Answer, Call, Failure
from fedweave_core.protocol.model_spec import ModelSpec, Sensor
from fedweave_core.stored.model_file import StoredModel, read_stored
from server_app.app import conduct
from server_app.checkpoints import Checkpoints

WIDTHS = {"wrist": 6, "ankle": 9, "chest": 4}
CLASSES = ["run", "sit", "walk"]
MODALITIES = dict.fromkeys(WIDTHS, "vector")
GONE = Answer(failure=Failure(reason="gone"))


def write_manifest(path, rows=300, seed=0, modalities=WIDTHS, classes=CLASSES, names=None):
    """Noisy class means on unequal scales. The first feature of each modality is constant."""
    rng = np.random.default_rng(seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["label", "split", *(names or modalities)])
        for row in range(rows):
            label = classes[row % len(classes)]
            number = CLASSES.index(label) if label in CLASSES else zlib.crc32(label.encode())
            cells = []
            for name in modalities:
                width = WIDTHS[name]
                centre = np.random.default_rng([width, number]).normal(size=width)
                values = (1.3 * centre + rng.normal(size=width)) * np.logspace(-2, 3, width) + 5
                cells.append(" ".join(["7", *(f"{value:.7g}" for value in values[1:])]))
            writer.writerow([label, ["train", "train", "train", "val", "test"][row % 5], *cells])
    return path


def spec(head="fsm", widths=WIDTHS, masking=True):
    sensors = {n: Sensor(modality="vector", features=w, fingerprint=n) for n, w in widths.items()}
    return ModelSpec(
        classes=CLASSES, sensors=sensors, head=head, width=8, tokens=2, masking=masking
    )


def final_state(folder):
    """All arrays of the newest checkpoint."""
    return read_stored(max((folder / "checkpoints").glob("round-*"))).arrays


def weights(folder):
    return StoredModel.read(folder).models


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def round_of(request):
    return getattr(request, "round", None)


def changed(answer, **fields):
    """The answer, with other values in its reply."""
    return answer.model_copy(update={"reply": answer.reply | fields})


def honest(name, request, answer):
    return answer


class RealFleet(InProcessGrid):
    """Real devices, each with its own manifest, answering in this process.

    `meddle(name, request, answer)` may return another answer, or None for silence. `traffic`
    holds the answers as the devices gave them, as if even the lost ones had come in late.
    """

    def __init__(self, folder, devices, meddle=honest):
        self.folder, self.meddle, self.offline, self.traffic = folder, meddle, set(), []
        self.kept, configs = defaultdict(dict), []
        folder.mkdir(exist_ok=True)
        for seed, (name, options) in enumerate(devices.items()):
            manifest = write_manifest(
                folder / f"{name}.csv", **{"rows": 120, "seed": seed, **options}
            )
            configs.append({"name": name, "data": str(manifest), "state-dir": str(folder / name)})
        super().__init__(ClientApp(), configs)

    def mark_light(self, names):
        """These devices are light from now on, and no others."""
        for context in self.contexts.values():
            context.node_config["light"] = context.node_config["name"] in set(names)

    def get_node_ids(self):
        return [n for n, c in self.contexts.items() if c.node_config["name"] not in self.offline]

    def deliver(self, messages):
        replies = []
        for message in messages:
            config = self.contexts[message.metadata.dst_node_id].node_config
            name, call = config["name"], packet_bytes(message.content)
            request = Call.from_bytes(call, self.kept[name]).open()
            answer = Answer.from_bytes(serve(call, config))
            self.traffic.append((name, request, answer))
            if answer := self.meddle(name, request, answer):
                replies.append(Message(packet_record(answer.to_bytes()), reply_to=message))
        return replies

    def run(self, resume=False, **overrides):
        settings = load_settings(None, {"modalities": MODALITIES, "rounds": 3, **overrides})
        return self.conduct(settings, self.folder / "run", resume=resume)

    def conduct(self, settings, out, resume):
        try:
            return conduct(self, settings, out, resume=resume)
        finally:
            release()

    def kinds(self):
        """The kinds of request that were answered."""
        return {type(request) for _, request, _ in self.traffic}

    def statistics(self):
        return Checkpoints(self.folder / "run" / "checkpoints").load_statistics()
