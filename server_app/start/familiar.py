"""What a model needs to tell unfamiliar input: from the totals, with limits from the fleet."""

import numpy as np

from fedweave_core.protocol.familiar import Familiar
from fedweave_core.protocol.messages.calibrate import Calibrate
from fedweave_core.protocol.planning import blocks
from fedweave_core.protocol.start import Start
from models.closed_form import pooled
from models.familiarity import calibrated, describe
from server_app.start.statistics import Statistics
from server_app.sums.coverage import SamplesBySet
from server_app.sums.summation import Summation, Wanted


def familiar_sensors(
    summation: Summation, statistics: Statistics, start: Start
) -> dict[str, Familiar]:
    """Of the sensors whose scaling was summed, which a sole owner's is not."""
    fleet, spec, sensors = summation.fleet, summation.fleet.spec, {}
    # Without the validation samples, so that those show how far new ones lie.
    parts = [(part, sums) for part, sums in statistics.parts("train") if part.rows != "completed"]
    for (name, columns), is_scaled in zip(spec.columns.items(), start.scaled, strict=True):
        if is_scaled:
            totals = [pooled(parts, np.arange(*own), len(spec.classes)) for own in blocks(columns)]
            whole = list(filter(None, totals)) if all(totals) else []
            scaling = start.mean[columns], start.factor[columns]
            sensors[name] = describe(*scaling, whole, len(spec.classes))
    if not sensors:
        return {}

    request = Calibrate(**fleet.data_fields, sensors=sensors)
    training, validation = SamplesBySet(fleet, "train"), SamplesBySet(fleet, "val")
    wanted = [
        Wanted(
            request.slot(name),
            training.having([name]).devices | validation.having([name]).devices,
            topic=f"familiar/{name}",
        )
        for name in sensors
    ]
    counts = summation.insist(request, wanted).totals
    return {
        name: calibrated(own, counts[name].values.reshape(2, -1))
        for name, own in sensors.items()
        if name in counts
    }
