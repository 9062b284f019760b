"""A private run: six noisy sums, and no rounds."""

import math
from dataclasses import asdict
from typing import Any

from fedweave_core.modality_sets import SHARED
from fedweave_core.progress import log
from fedweave_core.protocol.messages.noisy import (
    SumClasses,
    SumHits,
    SumProducts,
    SumScales,
)
from fedweave_core.protocol.privacy.frame import Frame
from fedweave_core.protocol.privacy.rules import check_private
from fedweave_core.protocol.start import Start
from fedweave_core.score_text import counted
from fedweave_core.stored.model_file import StoredModel
from models.linear_start import Scaling
from models.network import initial_network
from models.private_start import pooled_count, private_start, rescaled, with_damping
from server_app.checkpoints import Notes, Progress
from server_app.delivery import expect_final_model
from server_app.nodes.fleet import assemble
from server_app.nodes.requests import Requests
from server_app.own_data import compare_on_own_data
from server_app.privacy.budget import SCALE_STEPS, Plan
from server_app.privacy.scores import noisy_scores, without_details
from server_app.privacy.sums import NoisySums, stored_spec
from server_app.run_folder import RunFolder
from server_app.scores.testing import count_hits
from server_app.selection import Candidate
from server_app.start.census import with_usual_values
from server_app.summary import Tested, facts_of
from server_app.sums.disclosures import Disclosures
from server_app.sums.summation import Summation


def run_privately(requests: Requests, folder: RunFolder) -> tuple[StoredModel, dict[str, Any]]:
    """The model and the summary."""
    settings, checkpoints = requests.settings, folder.checkpoints
    check_private(settings)
    plan = Plan.of(settings)
    if settings.rounds:
        log.warning("With `privacy-epsilon` there are no rounds. The start gets the whole budget.")
    fleet = assemble(requests, stored_spec(checkpoints), folder.keep_split, None)
    fleet.spec = fleet.spec.model_copy(update={"classes": settings.classes})
    devices = counted(len(fleet.devices), "devices")
    log.info("%s, modalities: %s.", devices, ", ".join(fleet.spec.modalities))
    disclosures = Disclosures(None if fleet.hosting.dependable else checkpoints.disclosures)
    sums = NoisySums(summation := Summation(fleet, disclosures), checkpoints, plan)

    start, summed, units = _start(sums)
    spec = with_usual_values(fleet.spec, Scaling(start.mean, start.factor, start.scaled))
    network = initial_network(spec, settings.seed, residual=True)
    model = StoredModel(spec, start, {SHARED: network.flatten()})
    scores, margins, tested = noisy_scores(sums.total("hits", SumHits, start=start))
    expect_final_model(fleet, folder, model.to_file())

    state = Progress(0, model, {}, None, {}, Notes(data=(0, 0), privacy=None))
    facts = facts_of(state, Candidate(0, model), fleet)
    facts["privacy"] = asdict(plan) | {
        "unit": settings.privacy_unit,
        "scores": settings.privacy_scores,
        "noisy_scores": scores,
        "margins": margins,
        "units": units,
        "units_needed": plan.units_needed(spec),
        "missed": sorted(fleet.devices.keys() - summed),
    }
    if settings.hides_counts:
        return model, facts | scores | {"test_samples": tested} | without_details(fleet)
    fleet.spec = spec
    counts, own_data = count_hits(model, [], summation), compare_on_own_data(model, [], fleet)
    return model, Tested(model, fleet.devices, facts, counts, own_data["own_data"]).summary()


def _start(sums: NoisySums) -> tuple[Start, frozenset[str], int]:
    """With the devices that it has learned from, and about how many units those have."""
    spec, scales = sums.fleet.spec, []
    frames = [Frame.plain(sensor.features) for sensor in spec.sensors.values()]
    for step in SCALE_STEPS:
        scales.append(total := sums.total(step, SumScales, frames=frames))
        counts = [
            pooled_count([(own.pieces[place], own.deviation) for own in scales])
            for place in range(len(frames))
        ]
        frames = [
            rescaled(frame, pieces, total.deviation, count)
            for frame, pieces, count in zip(frames, total.pieces, counts, strict=True)
        ]
    total = sums.total("products", SumProducts, frames=frames)
    frames = [
        with_damping(frame, pieces, total.deviation, count)
        for frame, pieces, count in zip(frames, total.pieces, counts, strict=True)
    ]
    total = sums.total("classes", SumClasses, frames=frames)
    start = private_start(spec, frames, total.pieces, total.deviation)
    return start, total.devices, round(math.hypot(*counts))
