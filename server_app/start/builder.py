"""From the fleet's statistics to the start: before round 1, and when nodes join later."""

from fedweave_core.progress import log
from fedweave_core.protocol.moments import Order, Parts
from fedweave_core.protocol.secure_sum import MIN_PARTICIPANTS
from fedweave_core.protocol.start import Start
from models.linear_start import Scaling, assemble_start
from server_app.checkpoints import Checkpoints
from server_app.nodes.fleet import Fleet
from server_app.privacy import Budget, private_start
from server_app.start.scaling import agreed_scaling
from server_app.start.statistics import Statistics, extend_statistics
from server_app.start.trials import choose_solution


class StartBuilder:
    """Sums each node at most once in a run, restarts included."""

    def __init__(self, fleet: Fleet, checkpoints: Checkpoints, stored: Statistics | None) -> None:
        self.fleet, self.checkpoints, self.statistics = fleet, checkpoints, stored
        self.closed_form = fleet.settings.start == "closed-form"
        self.private = bool(fleet.settings.privacy_epsilon)
        self._tried: set[str] = set()

    def first(self, budget: Budget | None) -> Start:
        spec = self.fleet.spec
        statistics = self.statistics or Statistics(spec)
        if not statistics.sums:
            self._sum(statistics)
        parts = statistics.parts
        self.statistics = None if self.fleet.hosting.dependable else statistics
        if self.fleet.policy.hides_statistics:
            self._explain(parts)
        if budget:
            return private_start(parts, spec, budget, closed_form=self.closed_form)
        solution = choose_solution(parts, self.fleet) if self.closed_form else None
        return assemble_start(spec, agreed_scaling(parts, spec), solution)

    def renewed(self, start: Start) -> Start | None:
        """A start that includes the late joiners, once there are enough to hide each other.

        The scaling stays, because the network has been trained on it.
        """
        if self.statistics is None or not self.closed_form or self.private:
            return None
        newcomers = self._ready() - self.statistics.summed
        needed = MIN_PARTICIPANTS if self.fleet.policy.hides_statistics else 1
        if len(newcomers) < needed or newcomers <= self._tried or not self._sum(self.statistics):
            return None
        solution = choose_solution(self.statistics.parts, self.fleet)
        scaling = Scaling(start.mean, start.factor, start.scaled)
        return assemble_start(self.fleet.spec, scaling, solution)

    def _ready(self) -> set[str]:
        return {node.name for node in self.fleet.requests.ready.values()}

    def _sum(self, statistics: Statistics) -> bool:
        self._tried = self._ready()
        order: Order = "covariances" if self.closed_form else "variances"
        extended = extend_statistics(statistics, self.fleet, "means" if self.private else order)
        if not self.fleet.hosting.dependable:
            self.checkpoints.save_statistics(statistics)
        return extended

    def _explain(self, parts: Parts) -> None:
        spec = self.fleet.spec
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
