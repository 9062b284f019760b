"""How far apart two modality sets are, and which model serves a set."""

from collections.abc import Iterable, Set

from fedweave_core.modality import set_members

SHARED = "*"  # the name of a model that serves every modality set


def edit_distance(first: Set[str], second: Set[str]) -> int:
    """The fewest whole names to insert, delete or replace to turn one set into the other.

    Sets have no order, so shared names always line up and renaming changes nothing.
    """
    return max(len(first - second), len(second - first))


def nearest_model(modalities: Set[str], models: Iterable[str]) -> str:
    """The model for the nearest set; among equals, the first that knows most of `modalities`."""

    def remoteness(name: str) -> tuple[int, int]:
        members = set_members(name)
        return edit_distance(modalities, members), len(modalities - members)

    return min(models, key=remoteness)
