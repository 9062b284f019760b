"""The one exchange in which feature statistics leave the devices."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fedweave_core.progress import log
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.messages.statistics import SumStatistics, SumStep
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Moments, Order, Part, Plan, split_parts
from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.secure_sum import SumAborted, secure_sum
from server_app.nodes.fleet import Fleet
from server_app.start.planning import Planner

ATTEMPTS = 3


@dataclass
class Statistics:
    """The fleet's totals so far, and the nodes that must never be summed again."""

    spec: ModelSpec  # says what the sums' columns and classes are
    sums: list[tuple[Plan, np.ndarray]] = field(default_factory=list)
    summed: set[str] = field(default_factory=set)

    @property
    def parts(self) -> list[tuple[Part, Moments]]:
        return [part for plan, vector in self.sums for part in split_parts(plan, vector)]


def extend_statistics(statistics: Statistics, fleet: Fleet, order: Order) -> bool:
    """Add the sums of the ready nodes that were not summed before. False if there were none."""
    guarded = fleet.policy.hides_statistics
    for _ in range(ATTEMPTS):
        nodes = {n: d for n, d in fleet.requests.ready.items() if d.name not in statistics.summed}
        plan = Planner(list(nodes.values()), fleet.spec, guarded=guarded).plan(order)
        if not plan.parts:
            return False
        try:
            total, names = (_secure_total if guarded else _plain_total)(plan, nodes, fleet)
        except SumAborted as aborted:
            log.warning("The secure sum was given up, because nodes dropped out.")
            if aborted.unmasking_began:  # late shares could still complete it
                statistics.summed |= aborted.survivors
            continue
        if names:
            statistics.sums.append((plan, total))
            statistics.summed |= names
            if guarded:
                log.info(
                    "The secure sum covers %d nodes: %s.", len(names), ", ".join(sorted(names))
                )
            return True
    return False


def _request(
    plan: Plan, node: Declaration, fleet: Fleet, step: Packet | None = None
) -> SumStatistics:
    return SumStatistics(
        spec=fleet.spec,
        policy=fleet.policy,
        plan=plan,
        planned_for=node.revision,
        step=SumStep(header=step.header, arrays=step.arrays) if step else None,
    )


def _plain_total(
    plan: Plan, nodes: Mapping[int, Declaration], fleet: Fleet
) -> tuple[np.ndarray, set[str]]:
    replies = fleet.requests.ask({n: _request(plan, node, fleet) for n, node in nodes.items()})
    return sum((r.sums for r in replies.values() if r.sums is not None), np.zeros(plan.length)), {
        nodes[node].name for node in replies
    }


def _secure_total(
    plan: Plan, nodes: Mapping[int, Declaration], fleet: Fleet
) -> tuple[np.ndarray, set[str]]:
    ids = {declaration.name: node for node, declaration in nodes.items()}

    def exchange(steps: dict[str, Packet]) -> dict[str, Packet]:
        requests = {ids[n]: _request(plan, nodes[ids[n]], fleet, step) for n, step in steps.items()}
        replies = fleet.requests.ask(requests, quorum=1)
        return {nodes[node].name: r.step.packet for node, r in replies.items() if r.step}

    def accept(names: frozenset[str]) -> bool:
        survivors = [nodes[ids[name]] for name in names]
        return Planner(survivors, fleet.spec, guarded=True).is_safe(plan)

    result = secure_sum(list(ids), plan.length, exchange, accept)
    return result.total, set(result.contributors)
