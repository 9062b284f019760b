"""The closed-form start's discriminant, from one device's samples, at the cost of their number."""

import numpy as np

from client_app.data.arrays import SampleArrays
from client_app.data.outliers import tamed
from client_app.personal.folds import overlap
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import mean_and_scale
from fedweave_core.protocol.planning import blocks
from fedweave_core.protocol.policy import CLIP_DEVIATIONS
from fedweave_core.stored.personal_file import OwnDiscriminant
from models.closed_form import PENALTIES
from models.personal import OwnOpinion
from models.start_selection import MAX_EXCESS, PRIOR_POWER

MOST_PENALTY = 1.0
LEAST_VARIANCE = 0.02  # within a class, of a feature whose variance over all classes is 1


def own_discriminant(samples: SampleArrays, spec: ModelSpec) -> OwnDiscriminant:
    """A discriminant for each modality. Their logits add up, so any subset of them will do."""
    features, classes = spec.features, len(spec.classes)
    mean, factor, precision = np.zeros((3, features), np.float32)
    weights, class_means = np.zeros((2, features, classes), np.float32)
    biases, counts = np.zeros((2, len(spec.sensors), classes), np.float32)
    pieces = [
        (index, slice(*block))
        for index, columns in enumerate(spec.columns.values())
        for block in blocks(columns)
        if samples.present[:, index].any()
    ]
    for index, columns in pieces:
        rows = samples.present[:, index]
        seen, labels, counted = np.unique(
            samples.labels[rows], return_inverse=True, return_counts=True
        )
        values = samples.raw[rows, columns]
        mean[columns], factor[columns] = _scaling(values)
        scaled = (values - mean[columns].astype(np.float64)) * factor[columns]
        scaled.clip(-CLIP_DEVIATIONS, CLIP_DEVIATIONS, out=scaled)
        # Features for each independent sample. One device has too few to validate a penalty on.
        crowding = scaled.shape[1] * (1 + overlap(spec)) / len(scaled)
        penalty = np.clip(crowding, min(PENALTIES), MOST_PENALTY)
        prior = PRIOR_POWER * np.log(counted / counted.mean()) / len(pieces)
        weights[columns, seen], bias, means = discriminant(scaled, labels, penalty, prior)
        biases[index, seen] += bias
        counts[index, seen], class_means[columns, seen] = counted, means.T
        scaled -= means[labels]
        precision[columns] = 1 / (scaled.var(0) + LEAST_VARIANCE)
        del scaled  # before the next block's is made
    return OwnDiscriminant(
        mean=mean,
        factor=factor,
        weights=weights,
        biases=biases,
        counts=counts,
        class_means=class_means,
        precision=precision,
    )


def _scaling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    tame = np.asarray(tamed(values), np.float64)
    return mean_and_scale(len(tame), tame.sum(0), np.einsum("ij,ij->j", tame, tame))


def discriminant(
    features: np.ndarray, labels: np.ndarray, penalty: float, prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, biases and class means, as `closed_form.solve` finds them from sums.

    With fewer samples than features, the system is solved over the samples.
    """
    (count, width), centre = features.shape, features.mean(0)
    centred, shares = features - centre, np.bincount(labels) / count
    averaging = np.equal.outer(labels, np.arange(len(shares))) / (shares * count)
    means = averaging.T @ centred
    system = (centred @ centred.T if count < width else centred.T @ centred) / count
    system.flat[:: len(system) + 1] += penalty
    solved = np.linalg.solve(system, averaging if count < width else means.T)
    solved = centred.T @ solved if count < width else solved
    weights = solved @ np.linalg.inv(np.eye(len(shares)) - shares[:, None] * (means @ solved))
    own_logits = np.einsum("kd,dk->k", means, weights)
    # With few samples the logits run into thousands, and one modality would drown the others.
    moderation = MAX_EXCESS / max(shares @ own_logits, MAX_EXCESS)
    bias = prior - own_logits / 2 - centre @ weights
    return weights * moderation, bias * moderation, means + centre


def predict_alone(own: OwnDiscriminant, spec: ModelSpec, samples: SampleArrays) -> np.ndarray:
    """One of the device's own classes; the commonest, for a sample with none of its modalities."""
    counts, usable = own.counts.sum(0), samples.present & own.counts.any(1)
    logits = np.where(counts > 0, OwnOpinion(own, spec, samples.raw, usable).logits, -np.inf)
    return np.where(usable.any(1), logits.argmax(1), counts.argmax())
