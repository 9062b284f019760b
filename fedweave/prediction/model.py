"""`fedweave.load`: a trained model that predicts from files or Python values."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from client_app.data.arrays import rows_by_owner
from client_app.data.extraction import extract_features
from fedweave.evaluation import evaluate
from fedweave.prediction.inputs import read_inputs
from fedweave.prediction.timeline import Stretch, single_windows, stretches, with_windows
from fedweave_core.errors import DataError
from fedweave_core.features import Features
from fedweave_core.progress import log, show_log
from fedweave_core.readers.sources.opening import Source
from fedweave_core.samples import SampleTable
from fedweave_core.stored.model_file import StoredModel
from fedweave_core.stored.personal_file import Personal, read_personal
from models.classifier import Classifier, onnx_inputs, side_by_side
from models.personal import personal_logits

if TYPE_CHECKING:
    from fedweave.adaptation import Adaptation

SAMPLES_AT_ONCE = 4096


def load(run_dir: Path | str, *, models_dir: Path | str | None = None) -> "Model":
    """The model of a finished run. `models_dir` holds extractor weights for offline use.

    A folder gives its personal model, if it has one. The path of the model file never does.
    """
    show_log()
    source, folder = (
        Path(run_dir).expanduser(),
        Path(models_dir).expanduser() if models_dir else None,
    )
    stored = StoredModel.read(source)
    return Model(stored, folder, personal=read_personal(source, stored), source=source)


class Model:
    """Predicts from any subset of the modalities that it was trained on."""

    def __init__(
        self,
        stored: StoredModel,
        models_dir: Path | None = None,
        *,
        personal: Personal | None = None,
        source: Path | None = None,
    ) -> None:
        self.stored, self.models_dir = stored, models_dir
        self.personal, self.source = personal, source
        self.classes = stored.spec.classes
        self.modalities = stored.spec.modalities
        self._modalities = {name: own.modality for name, own in stored.spec.sensors.items()}
        self._classifier = Classifier(stored.spec, stored.start)

    def predict(self, samples: Source, *, sensor: str | None = None) -> pd.DataFrame:
        """A row per input row or file: its columns, `prediction`, and `probability_<class>`.

        `samples` is a manifest, a file, a folder, a DataFrame, or dicts keyed by modality. The
        windows of a recording are averaged. A row with nothing usable gets an empty prediction.
        """
        table, rows = read_inputs(samples, self._modalities, sensor)
        probabilities, usable = self._predict_table(table)
        origins = np.array(table.source_rows, int)[usable]
        totals = np.zeros((len(rows), len(self.classes)))
        np.add.at(totals, origins, probabilities[usable])
        windows = np.bincount(origins, minlength=len(rows))
        if not windows.all():
            log.warning("%d rows have no usable modality, and no prediction.", (windows == 0).sum())
        means = totals / np.where(windows, windows, np.nan)[:, None]

        result = pd.DataFrame(means, rows.index, [f"probability_{name}" for name in self.classes])
        result.insert(
            0, "prediction", np.where(windows, np.array(self.classes)[totals.argmax(1)], "")
        )
        return pd.concat([rows.drop(columns=result.columns, errors="ignore"), result], axis=1)

    def timeline(
        self,
        samples: Source,
        *,
        smooth: bool = True,
        window: int | str | None = None,
        stride: int | str | None = None,
        sensor: str | None = None,
    ) -> pd.DataFrame:
        """A row per stretch of one class: `start`, `end`, `prediction` and `probability`.

        The input's other columns follow. Without `smooth`, each window is a row.
        """
        table, rows = read_inputs(samples, with_windows(self._modalities, window, stride), sensor)
        probabilities, usable = self._predict_table(table)
        spans = np.array(table.spans)
        timed = np.flatnonzero(usable & np.isfinite(spans[:, 1]))
        if not len(timed):
            raise DataError("A timeline needs a recording, and no row has a usable one.")
        found: list[Stretch] = []
        origins: list[int] = []
        for row, places in rows_by_owner(np.array(table.source_rows)[timed]).items():
            own = timed[places]
            found += (stretches if smooth else single_windows)(spans[own], probabilities[own])
            origins += [row] * (len(found) - len(origins))
        result = pd.DataFrame(found).round({"start": 6, "end": 6})
        result.insert(2, "prediction", np.array(self.classes)[result.pop("label")])
        others = rows.drop(columns=result.columns, errors="ignore").iloc[origins]
        return pd.concat([result, others.reset_index(drop=True)], axis=1)

    def features(self, samples: Source, *, sensor: str | None = None) -> dict[str, np.ndarray]:
        """The inputs of the exported ONNX model, by name. Each window is a sample."""
        table = read_inputs(samples, self._modalities, sensor)[0]
        features = extract_features(table, models_dir=self.models_dir)
        return onnx_inputs(*side_by_side(features, self.stored.spec), self.stored.spec)

    def adapt(self, samples: Source, out: Path | str | None = None) -> "Adaptation":
        """A personal model from labelled samples, as `fedweave.adapt` makes it. This one stays."""
        from fedweave.adaptation import adapt

        return adapt(self, samples, out)

    def evaluate(
        self, samples: Source, *, by: str | None = None, split: str = "test"
    ) -> dict[str, Any]:
        """Scores on labelled samples, and for each value of the column `by`.

        If the samples are split, `split` picks the rows: test, val, train or all.
        """
        return evaluate(self, samples, by=by, split=split)

    def _predict_table(self, table: SampleTable) -> tuple[np.ndarray, np.ndarray]:
        probabilities, usable = self.probabilities(
            extract_features(table, models_dir=self.models_dir)
        )
        if not usable.any():
            raise DataError(f"No row has anything usable in {', '.join(self.modalities)}.")
        return probabilities, usable

    def probabilities(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Class probabilities per sample, and which samples have any modality."""
        raw, present = side_by_side(features, self.stored.spec)
        return softmax(self.logits(raw, present), axis=1), present.sum(1) > 0

    def logits(self, raw: np.ndarray, present: np.ndarray) -> np.ndarray:
        """From features side by side in the model's order, and which modalities a sample has."""
        logits = np.zeros((len(raw), len(self.classes)), np.float32)
        for first in range(0, len(raw), SAMPLES_AT_ONCE):
            rows = slice(first, first + SAMPLES_AT_ONCE)
            encoded = self._classifier.encode(raw[rows], present[rows])
            logits[rows] = self._classifier.logits(self.stored.models, encoded)
            if self.personal:
                logits[rows] = personal_logits(
                    self.personal, self.stored.spec, logits[rows], raw[rows], present[rows]
                )
        return logits
