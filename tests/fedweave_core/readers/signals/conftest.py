import pytest

from fedweave_core.modality import Modality
from fedweave_core.readers.signals.reader import SignalReader


@pytest.fixture
def learn(tmp_path):
    """Read texts, paths or arrays as one modality. Gives it resolved, and then each track."""

    def learn(*files, labels=None, label_column=None, model=None, **settings):
        values = list(files)
        for number, file in enumerate(files):
            if isinstance(file, str | bytes):
                values[number] = tmp_path / f"{number}.csv"
                values[number].write_bytes(file if isinstance(file, bytes) else file.encode())
        modality, tracks = SignalReader(tmp_path.joinpath, "row {}".format).read(
            model or Modality.parse({"kind": "signal", **settings}),
            values,
            learn=not model,
            labels=labels,
            label_column=label_column,
        )
        return Modality.parse(modality.plain()), *tracks

    return learn
