"""The one way from a reader's samples to their sides."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedweave_core.protocol.split_choice import HELD_OUT, Instruction, Offer
from fedweave_core.readers.splits.facts import Facts
from fedweave_core.readers.splits.folds import with_fold
from fedweave_core.readers.splits.groups import make_offer
from fedweave_core.readers.splits.on_device import split_device
from fedweave_core.readers.splits.whole_fleet import split_fleet
from fedweave_core.samples import HeldOut, SampleTable, Split
from fedweave_core.settings import Settings


@dataclass(frozen=True)
class Outcome:
    """How some samples were split."""

    sides: list[Split | None]  # None drops a sample
    carved: frozenset[Split] = frozenset()
    offer: Offer | None = None


def split_samples(
    samples: Sequence[Facts],
    devices: Sequence[str] | None,
    settings: Settings,
    instruction: Instruction | None,
) -> Outcome:
    """With an `instruction`, the samples are one device's. Without, they are a whole fleet's."""
    if instruction:
        offer = make_offer(samples)
        instruction = instruction.effective(offer)
        return Outcome(split_device(samples, instruction), frozenset(instruction.carves), offer)
    if settings.folds:
        samples = with_fold(samples, devices, settings.folds, settings.fold)
        return Outcome(split_fleet(samples, devices, ["val"]), frozenset(HELD_OUT))
    carved = frozenset(HELD_OUT) - {sample.given for sample in samples}
    return Outcome(split_fleet(samples, devices), carved)


def what_is_held_out(
    table: SampleTable, groups: Sequence[str] | None, recordings: Sequence[str] | None
) -> dict[Split, HeldOut]:
    """For each held-out side, the most that it has to itself. "" is an unknown name."""
    found: dict[Split, HeldOut] = {}
    for side in (side for side in HELD_OUT if side in table.splits):
        # The model may in the end learn from its validation samples too.
        learned = {"train", "val"} - {side}
        kinds: dict[HeldOut, Sequence[str] | None] = {"groups": groups, "devices": table.devices}
        if side in table.carved:
            kinds["recordings"] = recordings
        found[side] = "rows" if side in table.carved else "given"
        for kind, names in kinds.items():
            pairs = set(zip(names or (), table.splits, strict=False))
            known = {"", *(name for name, split in pairs if split in learned)}
            if names and known.isdisjoint(name for name, split in pairs if split == side):
                found[side] = kind
                break
    return found
