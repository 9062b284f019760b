"""Decide which sums to ask for, such that none reveals fewer than three real nodes."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fedweave_core.modality import set_members
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import MAX_BLOCK, MAX_JOINT, Order, Part, Plan
from fedweave_core.protocol.secure_sum import MIN_PARTICIPANTS

# A node's name, and a modality set with which it holds samples of some class.
Holding = tuple[str, frozenset[str]]


def blocks(columns: slice) -> list[tuple[int, int]]:
    """A modality's columns in equal pieces of at most `MAX_BLOCK`."""
    count = -(-(columns.stop - columns.start) // MAX_BLOCK)
    edges = np.linspace(columns.start, columns.stop, count + 1).astype(int).tolist()
    return [(edges[index], edges[index + 1]) for index in range(count)]


def hides_nodes(parts: Sequence[Part], joint: Sequence[str], held: Sequence[Holding]) -> bool:
    """Whether no mix of these sums, such as a difference, rests on fewer than three nodes.

    That is so when leaving out any two nodes keeps the rank of the membership matrix.
    """
    patterns = list({modalities for _, modalities in held})
    matrix = np.array([[_includes(p, joint, m) for m in patterns] for p in parts], float)
    holders = Counter(modalities for _, modalities in set(held))
    rare = {name for name, modalities in held if holders[modalities] < MIN_PARTICIPANTS}
    rank = np.linalg.matrix_rank(matrix) if patterns else 0
    for absent in combinations(rare, min(len(rare), MIN_PARTICIPANTS - 1)):
        remaining = {modalities for name, modalities in held if name not in absent}
        kept = matrix * [modalities in remaining for modalities in patterns]
        if rank and np.linalg.matrix_rank(kept) < rank:
            return False
    return True


class Planner:
    """Plans the sums over `nodes`. With `guarded`, it leaves out what would expose a node."""

    def __init__(self, nodes: Sequence[Declaration], spec: ModelSpec, *, guarded: bool) -> None:
        self.spec, self.guarded = spec, guarded
        numbers = {name.casefold(): number for number, name in enumerate(spec.classes)}
        self.by_class: list[list[Holding]] = [[] for _ in spec.classes]
        for node in nodes:
            for name, classes in node.holdings.items():
                for label in {label.casefold() for label in classes} & numbers.keys():
                    self.by_class[numbers[label]].append((node.name, set_members(name)))
        self.everything = sorted({held for holdings in self.by_class for held in holdings}, key=str)

    def plan(self, order: Order) -> Plan:
        """Sums by class for the closed-form start, or with `variances` just for scaling."""
        parts: list[Part] = []
        joint = self._joint() if order == "covariances" else []
        if joint:
            columns = [block for name in joint for block in blocks(self.spec.columns[name])]
            whole = Part(
                modalities=joint, columns=columns, rows="complete", classes=[], order=order
            )
            parts = self._by_class(whole, [], joint)
            joint = joint if parts else []
        for name, own in self.spec.columns.items():
            part = Part(
                modalities=[name],
                columns=[(own.start, own.stop)],
                rows="incomplete" if name in joint else "all",
                classes=[],
                order=order,
            )
            found = [] if order == "variances" else self._by_class(part, parts, joint)
            if found and order == "covariances":
                parts += [found[0].model_copy(update={"columns": [b]}) for b in blocks(own)]
            elif found:
                parts += found
            elif (
                order != "means" and name not in joint and self._allows([part], [], self.everything)
            ):
                parts.append(part.model_copy(update={"order": "variances"}))
        return Plan(parts=parts, joint=joint, bounded=order == "means")

    def is_safe(self, plan: Plan) -> bool:
        """Whether a plan made for more nodes still hides each of these."""
        return all(
            hides_nodes([part], plan.joint, self.everything)
            for part in plan.parts
            if not part.classes
        ) and all(
            hides_nodes(parts, plan.joint, held)
            for label, held in enumerate(self.by_class)
            if (parts := [part for part in plan.parts if label in part.classes])
        )

    def _joint(self) -> list[str]:
        """The modalities to solve together, if they are few and narrow enough."""
        needed = MIN_PARTICIPANTS if self.guarded else 1
        sensors = {
            name: sensor.features
            for name, sensor in self.spec.sensors.items()
            if len({node for node, held in self.everything if name in held}) >= needed
        }
        return list(sensors) if len(sensors) > 1 and sum(sensors.values()) <= MAX_JOINT else []

    def _by_class(self, part: Part, earlier: Sequence[Part], joint: Sequence[str]) -> list[Part]:
        """The part, with the classes that may be summed. Nothing if it would be of no use."""
        classes = [
            label
            for label, held in enumerate(self.by_class)
            if self._allows([*(p for p in earlier if label in p.classes), part], joint, held)
        ]
        needed = 1 if part.rows == "incomplete" else 2
        return [part.model_copy(update={"classes": classes})] if len(classes) >= needed else []

    def _allows(self, parts: Sequence[Part], joint: Sequence[str], held: Sequence[Holding]) -> bool:
        filled = any(_includes(parts[-1], joint, modalities) for _, modalities in held)
        return filled and (not self.guarded or hides_nodes(parts, joint, held))


def _includes(part: Part, joint: Sequence[str], modalities: frozenset[str]) -> bool:
    side = "complete" if modalities.issuperset(joint) else "incomplete"
    return modalities.issuperset(part.modalities) and part.rows in (side, "all")
