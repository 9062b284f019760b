"""From the fleet's sums to the start: before round 1, and when devices join later."""

from fedweave_core.errors import FedweaveError, RunError
from fedweave_core.progress import log
from fedweave_core.protocol.moments import Plan
from fedweave_core.protocol.planning import plan_covariances, plan_means
from fedweave_core.protocol.start import Start
from models.linear_start import Scaling, Solution, assemble_start, solution_in
from models.start_selection import choose_solution
from server_app.checkpoints import Checkpoints
from server_app.privacy import Budget, private_start
from server_app.start.census import CensusResult, choose_classes, take_census
from server_app.start.solve import solved_by_owners
from server_app.start.statistics import Statistics, extend_statistics
from server_app.start.trial import fleet_judge
from server_app.sums.coverage import SamplesBySet
from server_app.sums.summation import Summation


class StartBuilder:
    """Each device's statistics are in the totals at most once, restarts included."""

    def __init__(self, summation: Summation, checkpoints: Checkpoints) -> None:
        self.summation, self.fleet, self.checkpoints = summation, summation.fleet, checkpoints
        self.closed_form = self.fleet.settings.start == "closed-form"
        self.private = bool(self.fleet.settings.privacy_epsilon)
        self._founders = set(self.fleet.devices)
        self._tried: set[str] = set()

    def first_statistics(self) -> Statistics:
        """Find the classes, which completes the fleet's `spec`, and take the first sums."""
        fleet, held = self.fleet, SamplesBySet(self.fleet, "train")
        census = take_census(self.summation, held, fleet.spec.modalities, measure=not self.private)
        classes, left_out = choose_classes(census, fleet.settings)
        fleet.spec = fleet.spec.model_copy(update={"classes": classes})
        statistics = Statistics(fleet.spec, census.scaling, left_out)
        if self.private or self.closed_form:
            plan = self._plan(census, held, census.scaling)
            if plan.parts and not self._extend(statistics, held, plan, census.scaling):
                raise RunError(
                    "The devices' statistics could not be summed; the warnings above say why. "
                    "Resume the run once they all answer, or start a new one."
                )
        return statistics

    def first_start(self, statistics: Statistics, budget: Budget | None) -> Start:
        spec, scaling = self.fleet.spec, statistics.scaling
        if budget:
            start = private_start(statistics.parts, spec, budget, closed_form=self.closed_form)
        elif self.closed_form:
            unsummed = [name for name in spec.modalities if name not in statistics.modalities]
            own = solved_by_owners(self.fleet, unsummed, scaling.mean)
            start = self._chosen(statistics, scaling, own)
        else:
            start = assemble_start(spec, scaling)
        for name, covered in zip(spec.modalities, start.covered, strict=True):
            if self.closed_form and not covered:
                log.warning("Too few samples or devices have '%s' for it to be in the start.", name)
        return start

    def sum_newcomers(self, statistics: Statistics, start: Start) -> None:
        """Add the devices that joined late, once there are enough to hide each other."""
        fleet, scaling = self.fleet, _scaling_of(start)
        if not self.closed_form or self.private or fleet.hosting.dependable:
            return
        newcomers = {fleet.names[device] for device in fleet.available} - statistics.summed
        if newcomers <= self._tried:
            return
        self._tried, held = newcomers, SamplesBySet(fleet, "train", newcomers)
        # What one owner has solved stays as it is: a total of the newcomers alone would replace it.
        names = [name for name in fleet.spec.modalities if name in statistics.modalities]
        if any(held.can_be_summed(held.having([name]).rows) for name in names):
            try:
                census = take_census(self.summation, held, names, measure=False)
            except FedweaveError as error:
                log.warning("The start goes without %s. %s", ", ".join(sorted(newcomers)), error)
                return
            self._extend(statistics, held, self._plan(census, held, scaling), scaling)
        if late := sorted(newcomers - statistics.summed - self._founders):
            log.warning(
                "The start lacks %s, which came late. A new run would have it.", ", ".join(late)
            )

    def renewed(self, statistics: Statistics, start: Start) -> Start:
        """The start from all totals. The scaling stays, as the network was trained on it."""
        own = set(self.fleet.spec.modalities) - statistics.modalities
        return self._chosen(
            statistics, _scaling_of(start), solution_in(start, self.fleet.spec, own)
        )

    def _plan(self, census: CensusResult, held: SamplesBySet, scaling: Scaling) -> Plan:
        spec = self.fleet.spec
        if self.private:
            return plan_means(spec, census.shared)
        measured = [name for name in census.shared if scaling.scaled[spec.modalities.index(name)]]
        joint = census.joint if measured == census.shared else []
        classes = census.summable(spec.classes, self.fleet.policy)
        return plan_covariances(spec, measured, joint, held.by_set, classes)

    def _extend(
        self, statistics: Statistics, held: SamplesBySet, plan: Plan, scaling: Scaling
    ) -> bool:
        if not extend_statistics(statistics, self.summation, held, plan, scaling):
            return False
        if not self.fleet.hosting.dependable:
            self.checkpoints.save_statistics(statistics)
        return True

    def _chosen(self, statistics: Statistics, scaling: Scaling, given: Solution) -> Start:
        spec, judge = self.fleet.spec, fleet_judge(self.summation, scaling)
        solution = choose_solution(statistics.parts, spec, scaling.mean, judge, given)
        return assemble_start(spec, scaling, solution)


def _scaling_of(start: Start) -> Scaling:
    return Scaling(start.mean, start.factor, start.scaled)
