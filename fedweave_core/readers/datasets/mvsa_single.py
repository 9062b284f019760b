"""MVSA-Single: the sentiment of tweets with a picture (Niu et al., 2016)."""

import re

from fedweave_core.modality import Modality
from fedweave_core.readers.datasets.common import find, lines, official, refuse_options
from fedweave_core.readers.splits.by_hash import split_by_hash
from fedweave_core.samples import Cell, MediaFile, SampleTable
from fedweave_core.settings import Settings

HOME_PAGE = "https://mcrlab.net/research/mvsa-sentiment-analysis-on-multi-view-social-data/"
# Without these, a retweet equals its original, and the two stay on one side of the split.
_NOT_WORDS = re.compile(r"\bRT\b|@\w+|http\S*|[^A-Za-z0-9]")


def read(settings: Settings) -> SampleTable:
    """One label a tweet, as Xu and Mao merge them: conflicts go, and neutral gives way."""
    refuse_options(settings)
    listing = find(settings, "labelResultAll.txt", HOME_PAGE)
    folder = listing.parent / "data"
    cells: dict[str, list[Cell]] = {"image": [], "text": []}
    labels, units = [], []
    with official(listing.parent):
        for line in lines(listing)[1:]:
            tweet, votes = line.split()
            feelings = set(votes.split(",")) - {"neutral"}
            if len(feelings) > 1:
                continue
            labels.append(feelings.pop() if feelings else "neutral")
            cells["image"].append(MediaFile(folder / f"{tweet}.jpg"))
            # The authors saved the tweets in the Chinese Windows code page.
            text = (folder / f"{tweet}.txt").read_text("gb18030", errors="ignore")
            cells["text"].append(text.strip() or None)
            units.append(" ".join(_NOT_WORDS.sub(" ", text).lower().split()) or tweet)
    modalities = {"image": Modality(kind="image"), "text": Modality(kind="text")}
    groups = units if settings.folds else None  # other splits are made here
    return SampleTable(modalities, cells, labels, split_by_hash(units, labels), groups=groups)
