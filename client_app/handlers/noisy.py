"""Add this node's part of a private run's sum, with its share of the noise."""

import numpy as np

from client_app.data.arrays import class_numbers
from client_app.hosting import node_hosting
from client_app.privacy.ledger import charge
from client_app.privacy.summands import Weighted, summand
from client_app.workbench import Workbench
from fedweave_core.errors import SettingsError
from fedweave_core.features import LabelledFeatures
from fedweave_core.protocol.messages.base import Contribution
from fedweave_core.protocol.messages.noisy import NOISY, NoisySum, SumHits
from fedweave_core.protocol.model_spec import ModelSpec
from models.classifier import side_by_side


def noisy_sum(request: NoisySum, bench: Workbench) -> Contribution:
    """A device without a single usable sample answers like any other."""
    if node_hosting(bench.config).private:
        circle = request.terms.circles[NOISY]
        if request.noise.shares > (max(len(circle.nodes) - 1, 1) if circle.masked else 1):
            raise SettingsError("The sum has too few devices to make up its noise.")
        charge(bench.config, bench.settings.privacy_unit, request)
    own = bench.data.splits["test" if isinstance(request, SumHits) else "train"]
    vector = summand(request, weighted(own, bench.spec))
    entries = request.noise.added_to(vector, len(bench.data.declaration.devices))
    return Contribution(addends=bench.contribute(request, {NOISY: entries}))


def weighted(samples: LabelledFeatures, spec: ModelSpec) -> Weighted:
    """Empty cells stay empty, since a mean of the other rows would depend on those."""
    assert samples.unit_weights is not None
    sensors = {
        name: own.model_copy(update={"usual": [np.nan] * own.features})
        for name, own in spec.sensors.items()
    }
    raw, present = side_by_side(samples.features, spec.model_copy(update={"sensors": sensors}))
    labels = class_numbers(samples.labels, spec)
    rows = present.any(1) & (labels >= 0)
    return Weighted(raw[rows], present[rows], labels[rows], samples.unit_weights[rows])
