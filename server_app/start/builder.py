"""From the fleet's statistics to the foundation: before round 1, and when nodes join later."""

import numpy as np

from fedweave_core.progress import log
from fedweave_core.protocol.moments import Order
from fedweave_core.protocol.secure_sum import MIN_PARTICIPANTS
from server_app.checkpoints import Checkpoints
from server_app.nodes.requests import Fleet
from server_app.privacy import Budget, private_foundation
from server_app.start.scaling import Parts, agreed_scaling, start_arrays
from server_app.start.statistics import Statistics, extend_statistics
from server_app.start.trials import choose_start


class Groundwork:
    """Sums each node at most once in a run, restarts included."""

    def __init__(self, fleet: Fleet, checkpoints: Checkpoints) -> None:
        self.fleet, self.checkpoints = fleet, checkpoints
        self.closed_form = fleet.settings.start == "closed-form"
        self.private = bool(fleet.settings.privacy_epsilon)
        self.statistics = checkpoints.load_statistics()
        self._tried: set[str] = set()

    def lay(self, budget: Budget | None) -> dict[str, np.ndarray]:
        """The first foundation."""
        spec = self.fleet.spec
        assert spec
        self.statistics = self.statistics or Statistics(spec)
        if not self.statistics.sums:
            self._sum()
        parts = self.statistics.parts
        if self.fleet.simulated:
            self.statistics = None  # nobody joins later
        elif self.fleet.settings.secure_sum:
            self._explain(parts)
        if budget:
            return private_foundation(parts, spec, budget, closed_form=self.closed_form)
        start = choose_start(parts, self.fleet) if self.closed_form else None
        return agreed_scaling(parts, spec) | start_arrays(start, spec)

    def renew(self, foundation: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """With a start that includes the late joiners, once there are enough to hide each other.

        The scaling stays, because the network has been trained on it.
        """
        if self.statistics is None or not self.closed_form or self.private:
            return foundation
        newcomers = {node.name for node in self.fleet.ready.values()} - self.statistics.summed
        needed = MIN_PARTICIPANTS if self.fleet.settings.secure_sum else 1
        if len(newcomers) < needed or newcomers <= self._tried or not self._sum():
            return foundation
        assert self.fleet.spec
        start = choose_start(self.statistics.parts, self.fleet)
        return foundation | start_arrays(start, self.fleet.spec)

    def _sum(self) -> bool:
        assert self.statistics
        self._tried = {node.name for node in self.fleet.ready.values()}
        order: Order = "covariances" if self.closed_form else "variances"
        extended = extend_statistics(
            self.statistics, self.fleet, "means" if self.private else order
        )
        if not self.fleet.simulated:
            self.checkpoints.save_statistics(self.statistics)
        return extended

    def _explain(self, parts: Parts) -> None:
        spec = self.fleet.spec
        assert spec
        for name in spec.modalities:
            summed = {c for part, _ in parts if name in part.modalities for c in part.classes}
            left = [label for c, label in enumerate(spec.classes) if c not in summed]
            if not any(name in part.modalities for part, _ in parts):
                log.info(
                    "No statistics of '%s' are sent, because a sum would rest on fewer than three "
                    "nodes. It trains from a random start, normalised without data.",
                    name,
                )
            elif self.closed_form and left:
                log.info(
                    "The start for '%s' leaves out the classes %s, whose sums would rest on fewer "
                    "than three nodes. They are learned in the rounds.",
                    name,
                    ", ".join(left),
                )
