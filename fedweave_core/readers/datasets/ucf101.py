"""UCF101: YouTube clips of 101 actions (Soomro et al., 2012)."""

from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import Field

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.progress import log
from fedweave_core.readers.datasets.common import find, lines, official, parse_options
from fedweave_core.readers.splits.by_hash import split_by_hash
from fedweave_core.samples import MediaFile, SampleTable, Split
from fedweave_core.schema import Int, Schema
from fedweave_core.settings import Settings

HOME_PAGE = "https://www.crcv.ucf.edu/data/UCF101.php"


class Ucf101Options(Schema):
    fold: Int = Field(1, ge=1, le=3)
    split: Literal["official", "clips"] = "official"  # `clips` tries out a small partial copy


def read(settings: Settings) -> SampleTable:
    """The listed clips that are present. Clips cut from one video form a group."""
    options = parse_options(settings, Ucf101Options)
    lists = find(settings, "classInd.txt", HOME_PAGE).parent
    # The lists and the folders disagree on case, as in HandStandPushups.
    folder = find(settings, "v_*_g*.avi", HOME_PAGE).parent
    search = "*.avi" if folder == settings.data else "*/*.avi"
    root = folder if folder == settings.data else folder.parent
    present = {path.name.lower(): path for path in root.glob(search)}

    clips: list[Path] = []
    labels, splits = [], []
    split: Split
    for split in ("train", "test"):
        with official(path := lists / f"{split}list{options.fold:02}.txt"):
            for entry in (PurePosixPath(line.split()[0]) for line in lines(path)):
                if clip := present.get(entry.name.lower()):
                    clips.append(clip)
                    labels.append(entry.parent.name)
                    splits.append(split)

    groups = [clip.stem.rpartition("_")[0] for clip in clips]
    if options.split == "clips":
        log.warning("Clips of one video are on both sides of this split, so scores are too high.")
        groups = [clip.stem for clip in clips]
        splits = split_by_hash(groups, labels)
    elif len(set(splits)) < 2:
        raise DataError(
            f"The {len(clips)} clips in {root} are all on one side of fold {options.fold}. "
            "Download the rest, or try these out with --set dataset-options.split=clips."
        )
    video = {"video": Modality(kind="video")}
    return SampleTable(
        video, {"video": [MediaFile(c) for c in clips]}, labels, splits, None, groups
    )
