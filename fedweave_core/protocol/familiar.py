"""Where one sensor's training samples lie, for telling input that is unlike them."""

import numpy as np

from fedweave_core.protocol.record import NdArray, Record

# The fleet counts its samples between these multiples of a sensor's least limits.
EDGES = 2.0 ** np.arange(-1.75, 12, 0.25)


class Familiar(Record):
    """`models.familiarity` builds and applies it. Shapes count D features, R directions of
    variation, J axes between the classes' means, and K classes. All but the first two fields
    are in standardised features.
    """

    mean: NdArray  # D
    factor: NdArray  # D
    low: NdArray  # D; the range of the classes' means
    high: NdArray  # D
    centre: NdArray  # D
    directions: NdArray  # D by R; along which a class varies most
    precisions: NdArray  # R + 1; along each of those, and along any other
    axes: NdArray  # D by J
    places: NdArray  # K by J; of each class's mean on the axes
    known: NdArray  # K; whether the class was summed with this sensor
    limits: NdArray  # 2; of the excess, and of the distance
