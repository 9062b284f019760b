"""The closed-form start from one device's samples alone."""

from collections.abc import Sequence

import numpy as np

from client_app.data.arrays import SampleArrays
from client_app.learning.contests import contest_sums
from client_app.learning.local_sums import part_weights, scale_sums, standard_sums
from client_app.learning.veil import RowWeights
from fedweave_core.modality import set_name
from fedweave_core.protocol.messages.trial import Contest, Verdict
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Moments, Part, mean_and_scale
from fedweave_core.protocol.planning import completed, joinable, plan_covariances
from fedweave_core.protocol.policy import MIN_SUMMED_SAMPLES
from models.linear_start import Scaling, Solution
from models.start_selection import Trials, choose_solution


def solve_alone(
    modalities: Sequence[str],
    training: SampleArrays,
    validation: SampleArrays,
    spec: ModelSpec,
    spared: bool,
    row_weights: RowWeights,
) -> Solution:
    """The same steps that the fleet takes through its sums. `spared` validation joins at last."""
    scaling = Scaling.without_data(spec)
    for name in modalities:
        own = training.select(training.present[:, spec.modalities.index(name)])
        if len(own.labels):
            sums = scale_sums(own.raw[:, spec.columns[name]], own.owners, row_weights(own.digests))
            scaling = scaling.standardising(spec, name, *mean_and_scale(*sums))

    reach = scaling.reach(spec)
    centred, ones = (
        (validation.raw - scaling.mean).clip(-reach, reach),
        np.ones(len(validation.raw)),
    )

    def judge(contests: Sequence[Contest], prior: np.ndarray) -> list[Verdict | None]:
        return [
            c.verdict(contest_sums(c, validation, centred, prior, ones, spec)) for c in contests
        ]

    trials = Trials(judge)
    parts = _parts(modalities, training, scaling, spec, row_weights)
    solution = choose_solution(parts, spec, scaling.mean, trials)
    if not spared:
        return solution
    parts += _parts(modalities, validation, scaling, spec, row_weights)
    return choose_solution(parts, spec, scaling.mean, trials)


def _parts(
    modalities: Sequence[str],
    samples: SampleArrays,
    scaling: Scaling,
    spec: ModelSpec,
    row_weights: RowWeights,
) -> list[tuple[Part, Moments]]:
    joint, real = joinable(modalities, spec), samples.trust == 1
    selections = {
        set_name(members): real[:, spec.places_of(members)].all(1)
        for members in filter(None, [joint, *([name] for name in modalities)])
    }
    for name in modalities:
        selections[completed(name)] = (samples.present & ~real)[:, spec.modalities.index(name)]
    classes = {
        key: np.flatnonzero(np.bincount(samples.labels[rows]) >= MIN_SUMMED_SAMPLES).tolist()
        for key, rows in selections.items()
    }
    names = np.array(spec.modalities)
    held = [set(names[row].tolist()) for row in np.unique(real, axis=0)]
    parts = []
    plan = plan_covariances(spec, modalities, joint, held, classes)
    for part in plan.parts:
        weights = part_weights(plan, part, samples, spec) * row_weights(samples.digests)
        moments = standard_sums(part, samples, weights, scaling.mean, scaling.factor)
        parts.append((part, moments.in_raw_units(part, scaling.mean, scaling.factor)))
    return parts
