"""The state that the rounds begin from: a new start, or a checkpoint."""

import math
import zlib

from fedweave_core.errors import RunError
from fedweave_core.modality_sets import SHARED
from fedweave_core.progress import log
from fedweave_core.stored.model_file import StoredModel
from models.network import initial_network
from server_app.checkpoints import Notes, Progress
from server_app.nodes.fleet import Fleet
from server_app.privacy import Budget
from server_app.run_folder import RunFolder
from server_app.start.builder import StartBuilder
from server_app.strategy import cohort_size


def begin(fleet: Fleet, builder: StartBuilder) -> Progress:
    settings, devices, budget = fleet.settings, len(fleet.available), None
    if settings.privacy_epsilon:
        budget = Budget.calibrate(settings, devices, cohort_size(settings, devices))
    start = builder.first(budget)
    network = initial_network(fleet.spec, settings.seed, residual=start.closed_form)
    model = StoredModel(fleet.spec, start, {SHARED: network.flatten()})
    kind = "closed-form" if start.closed_form else "random"
    return Progress(0, model, {}, None, {}, Notes(start=kind, data=_data(fleet), privacy=budget))


def resume(saved: Progress, fleet: Fleet, folder: RunFolder) -> Progress:
    (devices, magnitude), (now, magnitude_now) = saved.notes.data, _data(fleet)
    if devices != now or not math.isclose(magnitude, magnitude_now, rel_tol=1e-5):
        raise RunError(
            f"The data has changed since the run in {folder.path} began. "
            "Restore it, or start a new run with another --out."
        )
    log.info("Resuming after round %d.", saved.round)
    folder.rewind_metrics(max(saved.round - 1, 0))
    return saved


def _data(fleet: Fleet) -> tuple[int, float]:
    """A digest of what the devices hold, where that must stay the same."""
    devices = sorted(fleet.devices.items()) if fleet.hosting.dependable else []
    checksum = zlib.crc32(repr([device.declared.model_dump() for _, device in devices]).encode())
    return checksum, sum(node.magnitude for node in fleet.requests.roster.declarations.values())
