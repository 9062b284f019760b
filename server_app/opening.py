"""Bring a run to where its rounds begin: with a new start, or from a checkpoint."""

import math
import zlib
from dataclasses import dataclass

from fedweave_core.errors import RunError
from fedweave_core.modality_sets import SHARED
from fedweave_core.progress import log
from fedweave_core.protocol.split_choice import SplitChoice
from fedweave_core.score_text import counted
from fedweave_core.stored.model_file import StoredModel
from models.network import initial_network
from server_app.checkpoints import Notes, Progress
from server_app.nodes.fleet import Fleet, assemble
from server_app.nodes.requests import Requests
from server_app.run_folder import RunFolder
from server_app.start.builder import StartBuilder
from server_app.start.familiar import familiar_sensors
from server_app.start.statistics import Statistics
from server_app.sums.disclosures import Disclosures
from server_app.sums.summation import Summation


@dataclass(frozen=True)
class Run:
    """A run that has its start."""

    folder: RunFolder
    summation: Summation
    builder: StartBuilder
    statistics: Statistics | None  # kept only where devices may join later
    state: Progress

    def save(self) -> None:
        """Raises OSError."""
        self.state.notes.traffic = self.summation.fleet.traffic.by_device
        self.folder.flush_metrics()
        self.folder.checkpoints.save(self.state)


def open_run(requests: Requests, folder: RunFolder, earlier_split: SplitChoice | None) -> Run:
    checkpoints = folder.checkpoints
    saved, statistics = checkpoints.load(), checkpoints.load_statistics()
    if requests.settings.privacy_epsilon and not saved:
        raise RunError(
            "`privacy-version: 1` only resumes a run that has a checkpoint. Leave it out, and "
            "start a new run with another --out or with `fedweave deploy refresh`."
        )
    earlier = saved.model if saved else statistics
    fleet = assemble(requests, earlier.spec if earlier else None, folder.keep_split, earlier_split)
    disclosures = Disclosures(None if fleet.hosting.dependable else checkpoints.disclosures)
    disclosures.note_devices(statistics.summed if statistics else ())
    summation = Summation(fleet, disclosures)
    builder = StartBuilder(summation, checkpoints)
    if saved:
        _check_same_data(saved, fleet, folder)
        log.info("Resuming after round %d.", saved.round)
        folder.rewind_metrics(max(saved.round - 1, 0))
        fleet.traffic.restore(saved.notes.traffic)
        return Run(folder, summation, builder, statistics, saved)

    devices = counted(len(fleet.devices), "devices")
    log.info("%s, modalities: %s.", devices, ", ".join(fleet.spec.modalities))
    statistics = statistics or builder.first_statistics()
    state = _begin(fleet, builder, statistics)
    run = Run(folder, summation, builder, None if fleet.hosting.dependable else statistics, state)
    run.save()
    return run


def _begin(fleet: Fleet, builder: StartBuilder, statistics: Statistics) -> Progress:
    settings = fleet.settings
    log.info("%d classes.", len(fleet.spec.classes))
    if statistics.left_out:
        log.warning("Left out for too few samples: %.500s.", ", ".join(statistics.left_out))
    start = builder.first_start(statistics)
    # The greeting, and the start's one journey inside a round's request.
    fleet.traffic.imagine(fleet.devices, down=sum(array.nbytes for _, array in start))
    network = initial_network(fleet.spec, settings.seed, residual=start.closed_form)
    notes = Notes(
        data=_data(fleet),
        privacy=None,
        left_out=statistics.left_out,
        sums_in_start=len(statistics.sums),
    )
    familiar = familiar_sensors(builder.summation, statistics, start)
    model = StoredModel(fleet.spec, start, {SHARED: network.flatten()}, familiar)
    return Progress(0, model, {}, None, {}, notes)


def _check_same_data(saved: Progress, fleet: Fleet, folder: RunFolder) -> None:
    (devices, magnitude), (now, magnitude_now) = saved.notes.data, _data(fleet)
    if devices != now or not math.isclose(magnitude, magnitude_now, rel_tol=1e-5):
        raise RunError(
            f"The data has changed since the run in {folder.path} began. "
            "Restore it, or start a new run with another --out."
        )


def _data(fleet: Fleet) -> tuple[int, float]:
    """A digest of what the devices hold, where that must stay the same."""
    ids = sorted(fleet.names) if fleet.hosting.dependable else []
    described = [fleet.devices[fleet.names[device]].declared.described() for device in ids]
    magnitude = sum(node.magnitude for node in fleet.requests.roster.declarations.values())
    return zlib.crc32(repr(described).encode()), magnitude
