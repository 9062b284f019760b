"""The scaling of the network's input, from the fleet's sums."""

import numpy as np

from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Parts, mean_and_scale
from models.linear_start import Scaling


def agreed_scaling(parts: Parts, spec: ModelSpec) -> Scaling:
    """Standardisation where there are sums, and a normalisation that needs no data elsewhere."""
    counts, sums, squares = np.zeros((3, spec.features))
    for part, moments in parts:
        if part.order != "means":
            counts[part.indices] += moments.counts.sum()
            sums[part.indices] += moments.sums.sum(0)
            squares[part.indices] += moments.squares
    mean, factor = mean_and_scale(np.maximum(counts, 1e-12), sums, squares)
    scaling = Scaling.without_data(spec)
    for index, own in enumerate(spec.columns.values()):
        if counts[own].min() > 1:
            scaling.mean[own], scaling.factor[own] = mean[own], factor[own]
            scaling.scaled[index] = True
    return scaling
