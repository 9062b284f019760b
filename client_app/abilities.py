"""What a node runs its networks with. A light one has numpy only, and does not train."""

from fedweave_core.node_config import NodeConfig
from fedweave_core.settings import Settings
from models.classifier import Classifier
from models.compute import needs_torch
from models.heads import load_head


def classifier_type(config: NodeConfig) -> type[Classifier]:
    if config.light:
        return Classifier
    with needs_torch(
        f"Training on {config.node_name}",
        "Run install.sh again, or set `light = true` in node.toml to leave the rounds to others.",
    ):
        from models.network import TorchClassifier
    return TorchClassifier


def check_abilities(settings: Settings, config: NodeConfig) -> None:
    """Refuse before the first sum what would otherwise fail in the rounds."""
    classifier_type(config)
    if config.light:
        load_head(settings.head)
