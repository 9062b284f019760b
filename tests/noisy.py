"""The requests of a private run, apart from any run."""

import numpy as np

from fedweave_core.protocol.messages.noisy import SumClasses, SumHits, SumProducts, SumScales
from fedweave_core.protocol.privacy.frame import Frame
from fedweave_core.protocol.privacy.noise import Noise
from models.linear_start import LinearClassifier, Scaling, Solution, assemble_start
from tests.toy import CLASSES

PRIVATE = {"privacy_epsilon": 30, "privacy_unit": "sample", "classes": CLASSES}


def noisy_requests(spec, seed=0):
    """By step, with frames and a classifier that are drawn at random."""
    rng, classes = np.random.default_rng(seed), len(spec.classes)
    widths = {name: sensor.features for name, sensor in spec.sensors.items()}
    frames = [
        Frame(
            centre=rng.normal(size=w),
            factor=rng.lognormal(size=w),
            damping=[rng.normal(size=(w, 2))],
        )
        for w in widths.values()
    ]
    singles = {
        name: LinearClassifier(rng.normal(size=(w, classes)), np.zeros(classes))
        for name, w in widths.items()
    }
    solution = Solution(np.zeros(spec.features), np.zeros(classes), singles, {})
    start = assemble_start(spec, Scaling.without_data(spec), solution)
    noise = Noise(rho=1, shares=1)
    common = {
        "spec": spec,
        "panel": 1,
        "noise": noise,
        "remaining": 1,
        "attempt": "",
        "abandoned": [],
    }
    return {
        **{f"scale-{number}": SumScales(**common, frames=frames) for number in (1, 2, 3)},
        "products": SumProducts(**common, frames=frames),
        "classes": SumClasses(**common, frames=frames),
        "hits": SumHits(**common, start=start),
    }
