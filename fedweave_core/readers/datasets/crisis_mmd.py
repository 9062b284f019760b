"""CrisisMMD v2: the humanitarian category of disaster tweets (Alam et al., 2018)."""

import html
import io
import zipfile
from contextlib import suppress
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath
from typing import Literal

from fedweave_core.errors import DataError
from fedweave_core.modality import Modality
from fedweave_core.readers.datasets.common import find, lines, official, parse_options
from fedweave_core.samples import Cell, MediaFile, SampleTable, Split
from fedweave_core.schema import Schema
from fedweave_core.settings import Settings

HOME_PAGE = "https://crisisnlp.qcri.org/crisismmd"
LISTS: dict[Split, str] = {"train": "train", "val": "dev", "test": "test"}


class CrisisMmdOptions(Schema):
    label: Literal["image", "text"] = "image"  # which half of the tweet the label describes
    agreed: bool = False  # the authors' five-class subset, where both labels agree


def read(settings: Settings) -> SampleTable:
    """The official splits. Text alone needs no `data_image` folder."""
    options = parse_options(settings, CrisisMmdOptions)
    prefix = "task_humanitarian_text_img_" + ("agreed_lab_" if options.agreed else "")
    archive = f"crisismmd_datasplit_{'agreed_label' if options.agreed else 'all'}.zip"
    folder = _folder_of(f"{prefix}train.tsv", archive, settings)
    rows: list[dict[str, str]] = []
    splits: list[Split] = []
    for split, name in LISTS.items():
        with official(path := folder / f"{prefix}{name}.tsv"):
            # Tweets hold unmatched quotes, so these files cannot be read as quoted CSV.
            header, *records = (line.split("\t") for line in lines(path))
            rows += [dict(zip(header, record, strict=True)) for record in records]
            splits += [split] * len(records)

    with official(folder):
        labels = [row[f"label_{options.label}"] for row in rows]
        cells: dict[str, list[Cell]] = {"text": [html.unescape(r["tweet_text"]) for r in rows]}
        images, tweets = [row["image"] for row in rows], [row["tweet_id"] for row in rows]
    if {m.kind for m in settings.modalities.values()} == {"text"}:
        return SampleTable({"text": Modality(kind="text")}, cells, labels, splits, groups=tweets)

    try:
        root = find(settings, "data_image", HOME_PAGE).parent
    except DataError as error:
        raise DataError(f"{error} For text alone, --set 'modalities={{text: text}}'.") from error
    cells["image"] = [MediaFile(root / image) for image in images]
    modalities = {"image": Modality(kind="image"), "text": Modality(kind="text")}
    return SampleTable(modalities, cells, labels, splits, groups=tweets)


def _folder_of(name: str, archive: str, settings: Settings) -> Traversable:
    """Where the list `name` is. Unpacking the official download leaves it inside `archive`."""
    with suppress(DataError):
        return find(settings, name, HOME_PAGE).parent
    with official(path := find(settings, archive, HOME_PAGE)):
        lists = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
        lists.filename = str(path)  # for messages
        members = {PurePosixPath(member).name: member for member in lists.namelist()}
        return zipfile.Path(lists, members[name].removesuffix(name))
