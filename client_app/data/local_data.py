"""The samples that a node holds, as features."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from client_app.completion.training_data import complete
from client_app.data.extraction import extract_features
from client_app.data.gaps import own_means, without_gaps
from client_app.data.hosting import as_hosted, held_samples
from client_app.data.outliers import name_faulty_rows
from client_app.data.self_description import declare
from client_app.hosting import node_hosting
from client_app.privacy.guard import without_counts
from client_app.privacy.units import unit_weights
from fedweave_core.errors import DataError, SettingsError
from fedweave_core.features import Features, LabelledFeatures
from fedweave_core.node_config import NodeConfig
from fedweave_core.progress import log
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.model_spec import MAX_CLASSES
from fedweave_core.protocol.name_table import MAX_NAME_BYTES
from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.readers.names import label_key
from fedweave_core.samples import Split
from fedweave_core.settings import Settings


@dataclass(frozen=True)
class LocalData:
    """All that a node trains and evaluates on."""

    declaration: Declaration
    numbers: dict[str, int]  # the devices that this node hosts, as `owners` numbers them
    splits: dict[Split, LabelledFeatures]

    @property
    def cached(self) -> dict[str, np.ndarray]:
        """The digests of its cells, by the fingerprint of their extractor."""
        found = defaultdict(list)
        for features in (own.features for own in self.splits.values()):
            for name, digests in features.digests.items():
                found[features.fingerprints[name]].append(digests[digests > 0])
        return {key: np.concatenate(own) for key, own in found.items() if key}


def gather(
    settings: Settings, node: NodeConfig, instruction: Instruction | None = None
) -> LocalData:
    """Read the node's samples and extract their features."""
    held = held_samples(settings, node, instruction)
    table, rows = held.table, held.rows
    _check_labels(sorted(set(table.labels)), settings, node)
    features = extract_features(table, rows.tolist(), models_dir=node.models_dir)
    sources = np.array(table.source_rows or range(len(table)))[rows]
    for name, present in features.present.items():
        if present.any():
            name_faulty_rows(name, without_gaps(features.values[name][present]), sources[present])

    labels, split_of = np.array(table.labels), np.array(table.splits)[rows]
    splits: dict[Split, LabelledFeatures] = {}
    for split in ("train", "val", "test"):
        chosen = rows[split_of == split]
        own = _select(features, split_of == split, held.fleet.allowed[chosen])
        digests = np.sum([own.digests[name] * own.present[name] for name in own.present], axis=0)
        if split == "train":
            own = complete(own, table, chosen.tolist(), settings, node)
        owners = held.fleet.owners[chosen]
        splits[split] = LabelledFeatures(own, labels[chosen], owners, digests, held.groups[chosen])

    if settings.is_private:
        weights = unit_weights(held, settings.privacy_unit)[rows]
        splits = {s: replace(own, unit_weights=weights[split_of == s]) for s, own in splits.items()}
    means = own_means(splits)
    splits = {split: replace(own, own_means=means) for split, own in splits.items()}

    declaration = declare(held, features, splits, settings, node)
    declaration = as_hosted(declaration, held, features, splits["train"], settings, node)
    if settings.hides_counts:
        declaration = without_counts(declaration)
    numbers = {name: number for number, name in enumerate(held.fleet.names)}
    hosted = {device.name: numbers[device.name] for device in declaration.devices}
    return LocalData(declaration, hosted, splits)


def _check_labels(labels: list[str], settings: Settings, node: NodeConfig) -> None:
    if len(labels) > MAX_CLASSES:
        raise DataError(
            f"The data has {len(labels)} different labels; the limit is {MAX_CLASSES}. "
            "Check that `label` holds class names."
        )
    key = label_key(settings)
    listed = {key(name) for name in settings.classes or labels}
    for label in labels:
        if not 0 < len(label.encode()) <= MAX_NAME_BYTES:
            raise DataError(
                f"The label '{label:.300}' must have 1 to {MAX_NAME_BYTES} bytes. Rename it."
            )
        if key(label) not in listed:
            # The server reads this error, so a real device names the label in its own log only.
            log.warning("The label '%s' is not in the setting 'classes'.", label)
            private = node_hosting(node).private
            if private and settings.is_private:  # a refusal would show that it has such a sample
                continue
            which = "A label, which the device's log names," if private else f"The label '{label}'"
            raise SettingsError(f"{which} is not in the setting 'classes'. Add it there.")


def _select(features: Features, rows: np.ndarray, allowed: np.ndarray) -> Features:
    present = {m: has[rows] & allowed[:, i] for i, (m, has) in enumerate(features.present.items())}
    values = {name: features.values[name][rows] for name in present}
    for name in present:
        values[name][~present[name]] = 0
    digests = {name: features.digests[name][rows] for name in present}
    return replace(features, values=values, present=present, digests=digests)
