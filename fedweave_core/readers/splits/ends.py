"""Hold out the ends of recordings, where there are too few to spare whole ones."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from fedweave_core.readers.manifest.windows import UNCUT
from fedweave_core.readers.splits.by_hash import SHARES
from fedweave_core.readers.splits.facts import Facts
from fedweave_core.samples import Split

_TOUCHING = 1e-6  # windows that only meet do not overlap


def hold_out_ends(samples: Sequence[Facts], sides: list[Split | None], side: Split) -> None:
    """If `side` lacks a third of the classes, give it their ends in each recording.

    A sample that would overlap one of those gets no side.
    """
    labels = {sample.label for sample in samples}
    classes = labels - {s.label for s, own in zip(samples, sides, strict=True) if own == side}
    if 3 * len(classes) < len(labels):
        return
    spans = [sample.span or UNCUT for sample in samples]
    recordings: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index in sorted(range(len(spans)), key=spans.__getitem__):
        if sides[index] == "train":
            recordings[samples[index].unit][samples[index].label].append(index)

    for by_class in recordings.values():
        for label in sorted(classes & by_class.keys()):
            indices = by_class[label]
            tail = indices[-max(1, round(SHARES[side] * len(indices))) :]
            if samples[tail[0]].is_of_log:
                tail = _whole_stretches(samples, indices, len(tail), side) or tail
            if spans[indices[0]][1] <= spans[tail[0]][0] + _TOUCHING:  # some training is left
                for index in tail:
                    sides[index] = side
        # In order of time, each sample needs only the nearest held one on either side.
        ordered = sorted(
            (i for indices in by_class.values() for i in indices), key=spans.__getitem__
        )
        held_until, held_from = -1.0, float("inf")
        for index, from_the_end in zip(ordered, reversed(ordered), strict=True):
            if sides[index] == side:
                held_until = max(held_until, spans[index][1])
            elif spans[index][0] + _TOUCHING < held_until:
                sides[index] = None
            if sides[from_the_end] == side:
                held_from = spans[from_the_end][0]
            elif spans[from_the_end][1] > held_from + _TOUCHING:
                sides[from_the_end] = None


def _whole_stretches(
    samples: Sequence[Facts], indices: list[int], wanted: int, side: Split
) -> list[int]:
    """The last stretches, with about so many samples. Empty if too few would be left."""
    firsts = [
        n for n, (a, b) in enumerate(pairwise(indices), 1) if samples[a].row != samples[b].row
    ]
    firsts = firsts[1:] if side == "test" else firsts  # validation needs one too
    first = min(firsts, key=lambda n: abs(len(indices) - n - wanted), default=len(indices))
    return indices[first:]
