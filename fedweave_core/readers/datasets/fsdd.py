"""The Free Spoken Digit Dataset: six speakers say the digits (Jackson et al.)."""

from typing import Literal

from fedweave_core.errors import SettingsError, suggest
from fedweave_core.modality import Modality
from fedweave_core.readers.datasets.common import find, official, parse_options
from fedweave_core.samples import MediaFile, SampleTable, Split
from fedweave_core.schema import Schema
from fedweave_core.settings import Settings

HOME_PAGE = "https://github.com/Jakobovski/free-spoken-digit-dataset"


class FsddOptions(Schema):
    split: Literal["speaker", "official"] = "speaker"
    # The last two in the alphabet. A new voice validates, because a new voice is the test.
    test_speaker: str = "yweweler"
    validation_speaker: str = "theo"


def read(settings: Settings) -> SampleTable:
    """An unseen speaker each for validation and test, or the official split by take."""
    options = parse_options(settings, FsddOptions)
    folder = find(settings, "[0-9]_*_*.wav", HOME_PAGE).parent
    paths = sorted(folder.glob("[0-9]_*_*.wav"))
    digits = [path.name[0] for path in paths]
    speakers = [path.stem.split("_")[1] for path in paths]

    splits: list[Split]
    if options.split == "official":
        with official(folder):
            takes = [int(path.stem.rpartition("_")[2]) for path in paths]
        splits = ["test" if take < 5 else "val" if take < 10 else "train" for take in takes]
    else:
        sides: dict[str, Split] = {options.validation_speaker: "val", options.test_speaker: "test"}
        for speaker in sides.keys() - set(speakers):
            raise SettingsError(
                f"{folder} has no speaker '{speaker}'. {suggest(speaker, speakers)}"
            )
        splits = [sides.get(speaker, "train") for speaker in speakers]
    return SampleTable(
        modalities={"audio": Modality(kind="audio")},
        cells={"audio": [MediaFile(path) for path in paths]},
        labels=digits,
        splits=splits,
        groups=speakers if options.split == "speaker" else None,
    )
