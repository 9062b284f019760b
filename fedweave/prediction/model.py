"""`fedweave.load`: a trained model that predicts from files or Python values."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from client_app.data.arrays import rows_by_owner
from fedweave.prediction.answers import Answers
from fedweave.prediction.inputs import read_inputs
from fedweave.prediction.live.delivery import stamp_of
from fedweave.prediction.live.listening import MAX_LAG_SECONDS, listen
from fedweave.prediction.live.stream import PATIENCE_SECONDS, Answer, Stream
from fedweave.prediction.predictor import Predictor
from fedweave.prediction.timeline import Stretch, single_windows, stretches, with_windows
from fedweave_core.errors import DataError
from fedweave_core.progress import log, show_log
from fedweave_core.readers.sources.opening import Source
from fedweave_core.samples import SampleTable
from fedweave_core.stored.model_file import StoredModel
from fedweave_core.stored.personal_file import Personal, read_personal
from models.classifier import onnx_inputs, side_by_side

if TYPE_CHECKING:
    from fedweave.adaptation import Adaptation


def load(
    run_dir: Path | str, *, models_dir: Path | str | None = None, declines: bool = True
) -> "Model":
    """The model of a finished run. `models_dir` holds extractor weights for offline use.

    A folder gives its personal model, if it has one. The path of the model file never does.
    With `declines` off, even input unlike any in training gets a class.
    """
    show_log()
    source, folder = (
        Path(run_dir).expanduser(),
        Path(models_dir).expanduser() if models_dir else None,
    )
    stamp, stored = stamp_of(source), StoredModel.read(source)
    personal = read_personal(source, stored)
    return Model(stored, folder, personal=personal, declines=declines, source=source, stamp=stamp)


class Model(Predictor):
    """Predicts from any subset of the modalities that it was trained on."""

    def __init__(
        self,
        stored: StoredModel,
        models_dir: Path | None = None,
        *,
        personal: Personal | None = None,
        declines: bool = True,
        source: Path | None = None,
        stamp: object = None,
    ) -> None:
        super().__init__(stored, models_dir, personal=personal, declines=declines)
        self.source, self.stamp = source, stamp

    def predict(self, samples: Source, *, sensor: str | None = None) -> pd.DataFrame:
        """A row per input row or file: its columns, `prediction`, `probability_<class>`,
        `familiarity` and `reason`.

        `samples` is a manifest, a file, a folder, a DataFrame, or dicts keyed by modality. The
        windows of a recording are averaged. Where `prediction` is empty, `reason` says why.
        """
        table, rows = read_inputs(samples, self.sensors, sensor)
        answers = self._answer_some(table)
        if len(table) > len(rows):
            windows = rows_by_owner(np.array(table.source_rows)).values()
            answers = Answers.joined([answers.select(own).pooled() for own in windows])
        if not answers.usable.all():
            log.warning("%d rows have no usable modality, and no prediction.", sum(~answers.usable))
        names = (f"probability_{name}" for name in self.classes)
        columns = {
            "prediction": self.names_of(answers.labels.tolist()),
            **dict(zip(names, answers.probabilities.T, strict=True)),
            "familiarity": answers.familiarity,
            "reason": answers.reasons,
        }
        return _frame([*rows.without(columns), *columns.items()], rows.index)

    def timeline(
        self,
        samples: Source,
        *,
        smooth: bool = True,
        window: int | str | None = None,
        stride: int | str | None = None,
        sensor: str | None = None,
    ) -> pd.DataFrame:
        """A row per stretch of one class: `start`, `end`, `prediction`, `probability`,
        `familiarity` and `reason`.

        The input's other columns follow. Without `smooth`, each window is a row.
        """
        modalities = with_windows(self.stored.spec.sensors, window, stride)
        table, rows = read_inputs(samples, modalities, sensor)
        answers, spans = self._answer_some(table), np.array(table.spans)
        timed = np.flatnonzero(answers.usable & np.isfinite(spans[:, 1]))
        if not len(timed):
            raise DataError("A timeline needs a recording, and no row has a usable one.")
        found: list[Stretch] = []
        origins: list[int] = []
        for row, places in rows_by_owner(np.array(table.source_rows)[timed]).items():
            own = timed[places]
            found += (stretches if smooth else single_windows)(spans[own], answers.select(own))
            origins += [row] * (len(found) - len(origins))
        starts, ends, labels, probabilities, familiarities, reasons = zip(*found, strict=True)
        columns = {
            "start": np.round(starts, 6),
            "end": np.round(ends, 6),
            "prediction": self.names_of(labels),
            "probability": probabilities,
            "familiarity": familiarities,
            "reason": reasons,
        }
        others = [
            (heading, [own[row] for row in origins]) for heading, own in rows.without(columns)
        ]
        return _frame([*columns.items(), *others])

    def stream(
        self,
        *,
        window: int | str | None = None,
        stride: int | str | None = None,
        patience: float = PATIENCE_SECONDS,
    ) -> Stream:
        """Takes data as it arrives. A sensor is missing after `patience` seconds without any."""
        return Stream(self, window=window, stride=stride, patience=patience)

    def listen(
        self,
        *sources: str | Path,
        window: int | str | None = None,
        stride: int | str | None = None,
        patience: float = PATIENCE_SECONDS,
        max_lag: float = MAX_LAG_SECONDS,
        from_end: bool = False,
        baud: int | None = None,
        header: Sequence[str] | None = None,
        options: Mapping[str, str] | None = None,
    ) -> Iterator[Answer]:
        """The answers of a stream that reads from `sources`, as `fedweave listen` prints them."""
        return listen(
            self.stream(window=window, stride=stride, patience=patience),
            list(map(str, sources)),
            max_lag=max_lag,
            from_end=from_end,
            baud=baud,
            header=header,
            options=options,
        )

    def reloaded(self) -> "Model":
        """The model that is now where this one was loaded from."""
        return load(self.source or "", models_dir=self.models_dir, declines=self.declines)

    def features(self, samples: Source, *, sensor: str | None = None) -> dict[str, np.ndarray]:
        """The inputs of the exported ONNX model, by name. Each window is a sample."""
        features = self.extract(read_inputs(samples, self.sensors, sensor)[0])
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
        from fedweave.evaluation import evaluate

        return evaluate(self, samples, by=by, split=split)

    def _answer_some(self, table: SampleTable) -> Answers:
        if not (answers := self.answers(table)).usable.any():
            raise DataError(f"No row has anything usable in {', '.join(self.modalities)}.")
        return answers


def _frame(columns: Sequence[tuple[str, Any]], index: Any = None) -> pd.DataFrame:
    """In one step, as each costs more than a window's arithmetic. Headings may repeat."""
    if len(named := dict(columns)) == len(columns):
        return pd.DataFrame(named, index)
    frame = pd.DataFrame(dict(enumerate(cells for _, cells in columns)), index)
    return frame.set_axis([heading for heading, _ in columns], axis=1)
