"""The temperatures at which nodes try each candidate for the closed-form start."""

import numpy as np

TEMPERATURES = 2.0 ** np.arange(-6, 5.5, 0.5, dtype=np.float32)
