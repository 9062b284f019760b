"""Keep the model on the device."""

import hashlib
from pathlib import Path

import platformdirs

from fedweave_core.node_config import NodeConfig
from fedweave_core.paths import write_atomically
from fedweave_core.protocol.messages.deliver import Deliver, Delivered
from fedweave_core.stored.model_file import StoredModel
from fedweave_core.stored.personal_file import read_personal
from fedweave_core.stored.run_layout import MODEL_FILE, PERSONAL_FILE


def model_folder(config: NodeConfig) -> Path:
    state = config.state_dir or platformdirs.user_data_path("fedweave") / config.node_name
    return state / "model"


def deliver(request: Deliver, config: NodeConfig) -> Delivered:
    """The model before stays beside it, in case the new one does not fit this device."""
    folder, content = model_folder(config), request.model.tobytes()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / MODEL_FILE
    earlier = path.read_bytes() if path.exists() else content
    if earlier != content and hashlib.sha256(earlier).hexdigest() != request.replaces:
        write_atomically(folder / f"previous-{MODEL_FILE}", earlier)
    write_atomically(path, content)
    personalised = (
        request.personal
        and (folder / PERSONAL_FILE).exists()
        and read_personal(folder, StoredModel.read(path)) is not None
    )
    if not personalised:
        (folder / PERSONAL_FILE).unlink(missing_ok=True)
    return Delivered(name=config.node_name, personalised=personalised)
