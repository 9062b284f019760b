"""Features that the user has already computed."""

import numpy as np

from models.extractors.base import Extractor


class ReadyMade(Extractor):
    """Passes each vector through."""

    batch_size = 1024

    def features(self, cell: np.ndarray) -> np.ndarray:
        return np.ravel(cell)
