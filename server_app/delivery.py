"""Give the model to the devices."""

import numpy as np

from fedweave_core.progress import log
from fedweave_core.protocol.messages.deliver import Deliver
from fedweave_core.stored.run_layout import DELIVERED, MODEL_FILE
from server_app.nodes.requests import Requests
from server_app.run_folder import RunFolder


def deliver_final_model(requests: Requests, folder: RunFolder) -> None:
    """To every node that is online. The folder records who has it."""
    request = Deliver(model=np.fromfile(folder.path / MODEL_FILE, np.uint8))
    replies = requests.ask(dict.fromkeys(requests.idle_nodes(), request), quorum=1)
    earlier = folder.read_json(DELIVERED) or []
    delivered = sorted({*earlier, *(reply.name for reply in replies.values())})
    folder.write_json(DELIVERED, delivered)
    log.info("The final model is on: %s.", ", ".join(delivered) or "no device yet")
