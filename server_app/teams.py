"""Which devices' changes to which weights are added up in a round."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

from fedweave_core.modality_sets import edit_distance
from fedweave_core.protocol.messages.train import Team
from server_app.nodes.fleet import HostedDevice
from strategies.totals import sections


@dataclass(frozen=True)
class Pooling:
    """What a strategy needs of the sums."""

    by_samples: bool = True  # or else all devices weigh the same
    by_set: bool = False  # a total for each modality set
    singly: bool = False  # a total for each device
    whole: bool = False  # all weights in one total, and not section by section
    owners_only: bool = False  # even a head that fills absent modalities in leaves them out
    squares: bool = False


@dataclass(frozen=True)
class Teams:
    """A round's teams."""

    teams: list[Team]
    owners: dict[str, frozenset[str]]  # by team: its devices that have the section's modality
    frozen: list[str]  # modalities that only one of the devices has, so that none may train them


def form_teams(
    cohort: Mapping[str, HostedDevice],
    layout: Mapping[str, slice],
    size: int,
    pooling: Pooling,
    least: int,
) -> Teams:
    """Teams of at least `least` devices, for each section of `size` weights."""
    result = Teams([], {}, [])
    for modality, where in sections({} if pooling.whole else layout, size):
        owners = [
            name for name, own in cohort.items() if not modality or modality in own.modalities
        ]
        if len(owners) < least:
            result.frozen.extend([modality] if modality else [])
            continue
        if pooling.singly:
            groups = [[name] for name in owners]
        elif pooling.by_set:
            groups = group_by_set({name: cohort[name].modalities for name in owners}, least)
        else:
            groups = [owners if pooling.owners_only else list(cohort)]
        for number, group in enumerate(groups):
            weights = {n: cohort[n].declared.samples if pooling.by_samples else 1 for n in group}
            whole, name = sum(weights.values()), f"weights/{modality}/{number}"
            shares = {device: weight / whole for device, weight in weights.items()}
            result.teams.append(Team(name=name, section=(where.start, where.stop), shares=shares))
            result.owners[name] = frozenset(group).intersection(owners)
    return result


def group_by_set(sets: Mapping[str, Set[str]], least: int) -> list[list[str]]:
    """Devices by their modalities. A group that is too small joins the one most like it."""
    by_set: dict[frozenset[str], list[str]] = {}
    for name, modalities in sets.items():
        by_set.setdefault(frozenset(modalities), []).append(name)
    groups = list(by_set.values())

    def distance(first: Iterable[str], second: Iterable[str]) -> int:
        return max(edit_distance(sets[a], sets[b]) for a in first for b in second)

    while len(small := min(groups, key=len)) < least:
        groups.remove(small)
        min(groups, key=lambda other: (distance(small, other), len(other))).extend(small)
    return groups
