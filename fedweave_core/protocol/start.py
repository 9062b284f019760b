"""The part of a model that statistics fix and training leaves alone."""

import numpy as np

from fedweave_core.protocol.record import NdArray, Record

Blend = tuple[float, float]  # the weights of the start's logits, and of the network's
ADDED: Blend = (1.0, 1.0)  # as in every stored model


class Start(Record):
    """Feature scaling and linear classifiers, which `models.linear_start` applies.

    There is a classifier for each of some modality sets, and one per modality whose logits are
    added up for any other set. Shapes count D features, M modalities, K classes and J sets.
    """

    mean: NdArray  # D; with `factor`, the scaling of the network's input
    factor: NdArray  # D
    scaled: NdArray  # M; False where features are first normalised without data
    bounded: (
        NdArray  # a scalar: whether classifiers read such features too, as in some stored models
    )
    centre: NdArray  # D; what the classifiers subtract
    reach: NdArray  # D; how far from the centre they read a feature; may be infinite
    prior: NdArray  # K; added to the sum of single classifiers
    covered: NdArray  # M; the modalities that have a classifier
    single_weights: NdArray  # D by K
    sets: NdArray  # J by M
    set_weights: NdArray  # J by D by K
    biases: NdArray  # M + J by K

    @property
    def closed_form(self) -> bool:
        """False for a random start, whose logits are all zero."""
        return bool(self.covered.any())

    def same_as(self, other: "Start") -> bool:
        return all(
            a is b or np.array_equal(a, b) for (_, a), (_, b) in zip(self, other, strict=True)
        )
