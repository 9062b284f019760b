"""Fill in the images that a node's training samples lack."""

from collections.abc import Sequence

from fedweave_core.errors import SettingsError
from fedweave_core.features import Features
from fedweave_core.node_config import NodeConfig
from fedweave_core.samples import SampleTable
from fedweave_core.settings import Settings


def complete(
    features: Features,
    table: SampleTable,
    rows: Sequence[int],
    settings: Settings,
    node: NodeConfig,
) -> Features:
    """`features` with missing images filled in. Its row i is the training row `rows[i]`."""
    if settings.completion.method == "mask":
        return features
    raise SettingsError("Only `completion.method: mask` is available.")
