"""Cross-validation: every unit tests in exactly one fold."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from fedweave_core.errors import SettingsError
from fedweave_core.readers.splits.by_hash import stable_hash
from fedweave_core.readers.splits.facts import Facts

OTHERS = "others"


def assign_folds(
    units: Sequence[str], labels: Sequence[str], folds: int, device_of: Mapping[str, str] = {}
) -> dict[str, int]:
    """Each unit's fold: the one with the fewest rows of its class, largest unit first.

    A device's units go to different folds while they can, so that it trains in those it tests in.
    """
    sizes, classes = Counter(units), dict(zip(units, labels, strict=True))
    for unit, label in zip(units, labels, strict=True):
        if classes[unit] != label:
            classes[unit] = ""  # units of several classes are balanced among themselves
    totals, fold_of = [0] * folds, {}
    by_class: dict[str, list[int]] = defaultdict(lambda: [0] * folds)
    reached: dict[str, list[bool]] = defaultdict(lambda: [False] * folds)
    for unit in sorted(sizes, key=lambda unit: (-sizes[unit], stable_hash(f"fold/{unit}"))):
        own = by_class[classes[unit]]
        taken = reached[device_of.get(unit, "")]
        *_, fold = min(zip(taken, own, totals, range(folds), strict=True))
        taken[fold] = True
        own[fold] += sizes[unit]
        totals[fold] += sizes[unit]
        fold_of[unit] = fold
    return fold_of


def with_fold(
    samples: Sequence[Facts], devices: Sequence[str] | None, folds: int, fold: int | None
) -> list[Facts]:
    """`samples`, of which `fold` tests and the rest train. With no `fold`, all of them train."""
    if grouped := any(sample.group for sample in samples):
        wholes: Sequence[str] = [sample.group or sample.unit for sample in samples]
    else:
        wholes = devices if devices and len(set(devices)) >= folds else [s.unit for s in samples]
    if (count := len(set(wholes))) < folds:
        what = "groups" if grouped else "different samples or recordings"
        raise SettingsError(
            f"Setting 'folds': the data has {count} {what}, too few for {folds} folds. "
            + (f"Set `folds` to {count} or fewer." if count > 1 else "Leave `folds` out.")
        )
    labels = [sample.label for sample in samples]
    if len(set(zip(labels, wholes, strict=True))) == len(set(labels)):
        what = "group" if grouped else "device" if wholes is devices else "sample or recording"
        raise SettingsError(
            f"Setting 'folds': each class has only one {what}, so no fold would train on a class "
            "that it tests. Leave `folds` out, or add data."
        )
    rows = {s.row: (whole, s.label) for whole, s in zip(wholes, samples, strict=True)}.values()
    device_of = dict(sorted(set(zip(wholes, devices, strict=True)))) if devices else {}
    fold_of = assign_folds([w for w, _ in rows], [label for _, label in rows], folds, device_of)
    return [
        sample._replace(given="test" if fold_of[whole] == fold else "train")
        for whole, sample in zip(wholes, samples, strict=True)
    ]


def with_owners(devices: Sequence[str], groups: Sequence[str] | None) -> list[str]:
    """A device for the rows that have none, since they train in most folds.

    Each of their groups becomes one, unless those would outnumber the devices that are named.
    """
    names = groups or [""] * len(devices)
    loose = {name for name, device in zip(names, devices, strict=True) if not device}
    few = len(loose) <= len(set(devices) - {""})
    return [d or (name if few else "") or OTHERS for d, name in zip(devices, names, strict=True)]
