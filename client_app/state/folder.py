"""Where a device keeps its state."""

from pathlib import Path

import platformdirs

from fedweave_core.node_config import NodeConfig


def state_folder(config: NodeConfig) -> Path:
    return config.state_dir or platformdirs.user_data_path("fedweave") / config.node_name
