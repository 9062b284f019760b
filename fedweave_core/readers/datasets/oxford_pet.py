"""Oxford-IIIT Pet: photographs of 37 cat and dog breeds (Parkhi et al., 2012)."""

from pathlib import Path
from typing import Literal

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.progress import log
from fedweave_core.readers.datasets.common import find, lines, official, parse_options
from fedweave_core.readers.splits.by_hash import TEST_SHARE, carve
from fedweave_core.samples import Cell, MediaFile, SampleTable, Split
from fedweave_core.schema import Schema
from fedweave_core.settings import Settings

HOME_PAGE = "https://www.robots.ox.ac.uk/~vgg/data/pets/"
LISTS: dict[Split, str] = {"train": "trainval.txt", "test": "test.txt"}


class OxfordPetOptions(Schema):
    split: Literal["official", "80-20"] = "official"
    captions: Path | None = None  # a CSV with the columns `image` and `caption`


def read(settings: Settings) -> SampleTable:
    """The listed images that are present, with captions as `text` if a file gives them."""
    options = parse_options(settings, OxfordPetOptions)
    annotations = find(settings, "annotations/trainval.txt", HOME_PAGE).parent
    folder = find(settings, "images/*.jpg", HOME_PAGE).parent
    listed: dict[str, Split] = {}
    for split, name in LISTS.items():
        with official(annotations / name):
            listed |= {line.split()[0]: split for line in lines(annotations / name)}
    present = {path.stem for path in folder.glob("*.jpg")}
    stems = [stem for stem in listed if stem in present]
    if len(stems) < len(listed):
        log.info("%s holds %d of the %d listed images.", folder, len(stems), len(listed))

    labels = [stem.rpartition("_")[0].lower() for stem in stems]
    splits = [listed[stem] for stem in stems]
    if options.split == "80-20":
        splits = carve(["train"] * len(stems), stems, labels, "test", TEST_SHARE)
    modalities = {"image": Modality(kind="image")}
    cells: dict[str, list[Cell]] = {"image": [MediaFile(folder / f"{s}.jpg") for s in stems]}
    if options.captions:
        modalities["text"] = Modality(kind="text")
        cells["text"] = _captions(options.captions, stems)
    return SampleTable(modalities, cells, labels, splits, groups=stems)


def _captions(path: Path, stems: list[str]) -> list[Cell]:
    from fedweave_core.readers.sources.csv_file import read_csv

    sheet = read_csv(path, ["image", "caption"])
    images, texts = sheet.require("image"), sheet.require("caption")
    captions = {Path(image).stem: text for image, text in zip(images, texts, strict=True)}
    if captions.keys().isdisjoint(stems):
        raise DataError(f"{path} names none of the images. Write them as in {stems[0]}.")
    return [captions.get(stem) or None for stem in stems]
