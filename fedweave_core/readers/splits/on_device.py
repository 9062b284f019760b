"""Give one device's samples the sides that its user has not named."""

from collections.abc import Sequence

from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.readers.splits.by_hash import SHARES, SmallClasses, hold_out
from fedweave_core.readers.splits.ends import hold_out_ends
from fedweave_core.readers.splits.facts import Facts
from fedweave_core.readers.splits.groups import chosen_groups, own_share
from fedweave_core.samples import Split


def split_device(samples: Sequence[Facts], instruction: Instruction) -> list[Split | None]:
    """The side of each sample. None drops a window that overlaps one on another side."""
    sides: list[Split | None] = [sample.given for sample in samples]
    for side in instruction.carves:
        training = [s for s, own in zip(samples, sides, strict=True) if own == "train"]
        if not training:
            break
        if training[0].group:
            held = _whole_groups(training, side, instruction)
            _move(sides, [sample.group in held for sample in samples], side)
            # The test never shares a group with training. Validation may, if it must.
            if side == "test" or held or not instruction.validates_within:
                continue
        _hold_out_units(samples, sides, side, instruction)
    return sides


def _whole_groups(training: Sequence[Facts], side: Split, instruction: Instruction) -> set[str]:
    if instruction.alone or instruction.groups is None:
        return own_share(training, side, "one" if instruction.alone else "by chance")
    return chosen_groups((sample.group for sample in training), instruction.groups, side)


def _hold_out_units(
    samples: Sequence[Facts], sides: list[Split | None], side: Split, instruction: Instruction
) -> None:
    alone = instruction.alone
    training = [sample for sample, own in zip(samples, sides, strict=True) if own == "train"]

    def take(small: SmallClasses) -> None:
        units, labels = [s.unit for s in training], [s.label for s in training]
        held = hold_out(units, labels, SHARES[side], side, small=small)
        _move(sides, [sample.unit in held for sample in samples], side)

    # If every device of a fleet gave up one of a class's two units, half of all would be gone.
    small: SmallClasses = "one" if alone else "by chance"
    is_cut = any(sample.span for sample in training)
    if is_cut and instruction.carves == ["val"] and not (alone or training[0].group):
        # Nothing else is held out, the start gets these back, and another recording is the
        # nearest thing to another person. A recording's own end validates almost perfectly.
        take("one")
        if side in sides:
            return
    if is_cut:
        take("one" if alone and side == "test" else "none")
        hold_out_ends(samples, sides, side)
    if side not in sides:
        take(small)


def _move(sides: list[Split | None], chosen: Sequence[bool], side: Split) -> None:
    sides[:] = [side if c and own == "train" else own for own, c in zip(sides, chosen, strict=True)]
