"""Count the samples that are new, gone or relabelled since a run."""

import json

import numpy as np

from client_app.data.feature_cache import content_keys, digests_of
from client_app.data.hosting import held_samples
from client_app.state.run_notes import content_digests, labelled_digests, read_notes
from fedweave_core.errors import FedweaveError, without_data
from fedweave_core.node_config import NodeConfig
from fedweave_core.progress import log
from fedweave_core.protocol.messages.changes import Changes, CountChanges
from fedweave_core.readers.names import class_key
from fedweave_core.settings import Settings


def count_changes(request: CountChanges, config: NodeConfig) -> Changes:
    since = request.since
    instruction = since.split.for_device(config.node_name) if since.split else None
    try:
        table = held_samples(Settings.parse(json.loads(since.settings)), config, instruction).table
    except (FedweaveError, OSError) as error:
        log.warning("This device cannot read its data: %s", error)
        return Changes(problem=without_data(error)[:1000])
    cells = {name: digests_of(content_keys(own)) for name, own in table.cells.items()}
    contents = content_digests(cells, cells)
    labelled, new, gone = labelled_digests(contents, table.labels), np.ones(len(table), bool), 0
    if notes := read_notes(config, since.run):
        new = ~np.isin(labelled, notes.labelled)
        gone = int((~np.isin(notes.contents, contents)).sum())

    key = class_key(since.spec.classes)
    labels = {key(label) for label in np.unique(np.array(table.labels)[new]).tolist()}
    sensors = {name for name, own in cells.items() if own[new].any()}
    known = labels <= set(map(key, since.spec.classes)) and sensors <= set(since.spec.sensors)
    return Changes(samples=len(table), changed=int(new.sum()) + gone, novel=not known)
