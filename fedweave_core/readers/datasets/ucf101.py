"""UCF101: YouTube clips of 101 actions (Soomro et al., 2012)."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import Field

from fedweave_core.errors import DataError, needs_extra
from fedweave_core.modality import Modality
from fedweave_core.progress import log
from fedweave_core.readers.datasets.common import find, lines, official, parse_options
from fedweave_core.readers.splits.by_hash import split_by_hash
from fedweave_core.samples import MediaFile, SampleTable, Split
from fedweave_core.schema import Int, Schema
from fedweave_core.settings import Settings

HOME_PAGE = "https://www.crcv.ucf.edu/data/UCF101.php"
_CLIPS_HEARD = 5  # of each class


class Ucf101Options(Schema):
    fold: Int = Field(1, ge=1, le=3)
    split: Literal["official", "clips"] = "official"  # `clips` tries out a small partial copy
    with_sound: bool = False  # only the classes that have sound: 51 of them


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

    if options.with_sound:
        heard = _classes_with_sound(clips, labels)
        kept = [row for row, label in enumerate(labels) if label in heard]
        clips, labels = [clips[row] for row in kept], [labels[row] for row in kept]
        splits = [splits[row] for row in kept]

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


def _classes_with_sound(clips: list[Path], labels: list[str]) -> set[str]:
    """The download does not list them, so a few clips of each class are opened."""
    by_class = defaultdict(list)
    for clip, label in sorted(zip(clips, labels, strict=True)):
        by_class[label].append(clip)
    heard = set()
    for label, own in by_class.items():
        some = own[:: -(-len(own) // _CLIPS_HEARD)]
        if 2 * sum(map(_has_sound, some)) >= len(some):
            heard.add(label)
    return heard


def _has_sound(clip: Path) -> bool:
    with needs_extra("video"):
        from fedweave_core.media.recording import open_recording

    with (
        suppress(DataError, OSError),
        clip.open("rb") as file,
        open_recording(file, str(clip)) as recording,
    ):
        return bool(recording.container.streams.audio)
    return False
