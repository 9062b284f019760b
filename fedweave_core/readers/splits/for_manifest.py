"""Give a manifest the validation and test samples that it does not name itself."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fedweave_core.progress import log
from fedweave_core.readers.manifest.windows import Span
from fedweave_core.readers.splits.by_hash import TEST_SHARE, VALIDATION_SHARE, carve
from fedweave_core.samples import Split

_TOUCHING = 1e-6  # windows that only meet do not overlap
MOST_VALIDATION = 1 / 3  # of what one real device could train on


@dataclass(frozen=True)
class SplitFacts:
    """What a split looks at. Each list has an entry per sample."""

    labels: list[str]
    contents: list[str]  # equal for copies, and for the windows of a recording
    groups: list[str] | None  # the user's groups, joined where they share content
    spans: list[Span] | None  # where recordings are cut


def complete_split(
    given: Sequence[Split], samples: SplitFacts, *, own_device: bool, tests: bool
) -> list[Split | None]:
    """The side of each sample. None drops a window that overlaps one on another side."""
    splits = list(given)
    dropped: set[int] = set()
    shares: dict[Split, float] = {"test": TEST_SHARE, "val": VALIDATION_SHARE}
    for side, share in shares.items():
        if side in given or (side == "test" and not tests):
            continue
        whole, splits = (
            splits,
            carve(splits, samples.groups or samples.contents, samples.labels, side, share),
        )
        if samples.groups:
            # The test never shares a group with training. Validation may, if it must.
            if side == "test" or side in splits:
                continue
            log.info("Too few groups to spare one for validation, so it shares those of training.")
            splits = carve(splits, samples.contents, samples.labels, side, share)
        elif (
            own_device
            and samples.spans
            and splits.count("val") > MOST_VALIDATION * whole.count("train")
            and side == "val"
        ):
            splits = whole  # every device of a fleet would give up as much
        if samples.spans and (classes := _classes_to_mend(splits, samples.labels, side)):
            log.info("Too few recordings to spare whole ones for %s, so their ends serve.", side)
            _hold_out_ends(splits, dropped, samples, classes, side, share)
    return [None if index in dropped else split for index, split in enumerate(splits)]


def _classes_to_mend(splits: list[Split], labels: list[str], side: Split) -> set[str]:
    """The classes that `side` lacks, if they are so many that its score would mean little."""
    lacking = set(labels) - {label for label, s in zip(labels, splits, strict=True) if s == side}
    return lacking if 3 * len(lacking) >= len(set(labels)) else set()


def _hold_out_ends(
    splits: list[Split],
    dropped: set[int],
    samples: SplitFacts,
    classes: set[str],
    side: Split,
    share: float,
) -> None:
    """Move the last `share` of each of the `classes` in each recording to `side`."""
    spans = samples.spans or []
    recordings: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index in sorted(range(len(spans)), key=spans.__getitem__):
        if splits[index] == "train" and index not in dropped:
            recordings[samples.contents[index]][samples.labels[index]].append(index)

    for by_class in recordings.values():
        held = []
        for label in sorted(classes & by_class.keys()):
            indices = by_class[label]
            tail = indices[-max(1, round(share * len(indices))) :]
            if spans[indices[0]][1] <= spans[tail[0]][0] + _TOUCHING:  # some training is left
                held += tail
        for index in held:
            splits[index] = side
        # In order of time, each sample needs only the nearest held one on either side.
        ordered = sorted(
            (i for indices in by_class.values() for i in indices), key=spans.__getitem__
        )
        held_until, held_from = -1.0, float("inf")
        for index, from_the_end in zip(ordered, reversed(ordered), strict=True):
            if splits[index] == side:
                held_until = max(held_until, spans[index][1])
            elif spans[index][0] + _TOUCHING < held_until:
                dropped.add(index)
            if splits[from_the_end] == side:
                held_from = spans[from_the_end][0]
            elif spans[from_the_end][1] > held_from + _TOUCHING:
                dropped.add(from_the_end)
