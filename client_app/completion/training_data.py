"""Prepare a node's training samples as the `completion` settings ask."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from client_app.data.extraction import extract_features
from client_app.hosting import node_hosting
from fedweave_core.errors import FedweaveError, without_data
from fedweave_core.features import Features
from fedweave_core.node_config import NodeConfig
from fedweave_core.progress import log
from fedweave_core.protocol.declaration import CompletionOutcome
from fedweave_core.samples import SampleTable
from fedweave_core.seeds import generator
from fedweave_core.settings import Settings
from fedweave_core.simulation.hold_out import held_out_rows


def complete(
    features: Features,
    table: SampleTable,
    rows: Sequence[int],
    settings: Settings,
    node: NodeConfig,
) -> Features:
    """`features` with missing images filled in. Its row i is the training row `rows[i]`."""
    options = settings.completion
    if options.hold_out and not node_hosting(node).private:
        features = _with_pairs_set_apart(features, table, rows, settings, node)
    if options.method != "mask":
        try:
            from client_app.completion.fill import fill

            features = fill(features, table, rows, settings, node)
        except FedweaveError as error:
            _forgive_on_a_device(error, node, "Missing images stay masked.")
            outcome = CompletionOutcome(missing=0, completed=0, failure=without_data(error)[:1000])
            features = replace(features, completion=outcome)
    if options.text_noise:
        try:
            features = _with_text_noise(features, table, rows, settings)
        except FedweaveError as error:
            _forgive_on_a_device(error, node, "No noise is added to text.")
    return features


def _forgive_on_a_device(error: FedweaveError, node: NodeConfig, consequence: str) -> None:
    """A setting that cannot work stops a simulation, but keeps no real device from training."""
    if not node_hosting(node).unattended:
        raise error
    log.warning("%s %s", consequence, error)


def _with_pairs_set_apart(
    features: Features,
    table: SampleTable,
    rows: Sequence[int],
    settings: Settings,
    node: NodeConfig,
) -> Features:
    """The operator's pairs leave the training data, or with `train-on-pairs` join it whole."""
    held = np.isin(rows, held_out_rows(table, settings.completion.hold_out))
    present = {name: mask & ~held for name, mask in features.present.items()}
    values = {name: array * present[name][:, None] for name, array in features.values.items()}
    if settings.completion.train_on_pairs:
        pairs = extract_features(
            table, np.asarray(rows)[held].tolist(), models_dir=node.models_dir, strict=False
        )
        for name, mask in pairs.present.items():
            if mask.any():
                present[name][held], values[name][held] = mask, pairs.values[name]
    return replace(features, values=values, present=present)


def _with_text_noise(
    features: Features, table: SampleTable, rows: Sequence[int], settings: Settings
) -> Features:
    """Gaussian noise on some text features, in proportion to each one's own spread."""
    options = settings.completion
    name = options.modality("text", {**settings.modalities, **table.modalities})
    if name not in features.values:
        return features
    values = features.values[name].copy()
    for position in np.flatnonzero(features.present[name]).tolist():
        random = generator(settings.seed, "text noise", rows[position])
        if random.random() < options.text_noise:
            spread = options.text_noise_scale * values[position].std()
            values[position] += random.normal(0, spread, values.shape[1])
    return replace(features, values={**features.values, name: values})
