"""From the fleet's sums to the start: before round 1, and when devices join later."""

from collections.abc import Sequence, Set

from fedweave_core.errors import FedweaveError, RunError
from fedweave_core.progress import log
from fedweave_core.protocol.moments import Plan
from fedweave_core.protocol.planning import plan_covariances
from fedweave_core.protocol.start import Start
from fedweave_core.samples import Split
from models.linear_start import Scaling, Solution, assemble_start, solution_in
from models.start_selection import Trials, choose_solution
from server_app.checkpoints import Checkpoints
from server_app.start.census import (
    CensusResult,
    Summable,
    choose_classes,
    take_census,
    with_usual_values,
)
from server_app.start.solve import solved_by_owners
from server_app.start.statistics import Statistics, extend_statistics
from server_app.start.trial import fleet_judge
from server_app.sums.coverage import SamplesBySet
from server_app.sums.summation import Summation

# A sum of validation samples is worth an upload of 16 MB, and more if they are a large share.
MOST_SPARED_NUMBERS = 4_000_000
LARGE_SPARED_SHARE = 0.25


class StartBuilder:
    """Each device's statistics are in the totals at most once, restarts included."""

    def __init__(self, summation: Summation, checkpoints: Checkpoints) -> None:
        self.summation, self.fleet, self.checkpoints = summation, summation.fleet, checkpoints
        self.closed_form = self.fleet.settings.start == "closed-form"
        self._founders = set(self.fleet.devices)
        self._tried: set[str] = set()
        # The start before the validation samples went into it, if they did.
        self.trial_start = checkpoints.load_trial_start()

    def first_statistics(self) -> Statistics:
        """Find the classes, which completes the fleet's `spec`, and take the first sums."""
        fleet = self.fleet
        sums = self._summable(set(fleet.devices), fleet.spec.modalities)
        census = take_census(self.summation, sums, measure=True)
        classes, left_out = choose_classes(census, fleet.settings)
        fleet.spec = with_usual_values(
            fleet.spec.model_copy(update={"classes": classes}), census.scaling
        )
        statistics = Statistics(fleet.spec, census.scaling, left_out)
        if self.closed_form and not self._extend(statistics, census, sums, census.scaling):
            raise RunError(
                "The devices' statistics could not be summed; the warnings above say why. "
                "Resume the run once they all answer, or start a new one."
            )
        return statistics

    def first_start(self, statistics: Statistics) -> Start:
        spec, scaling = self.fleet.spec, statistics.scaling
        if self.closed_form:
            unsummed = [name for name in spec.modalities if name not in statistics.modalities]
            tried = final = solved_by_owners(self.fleet, unsummed, scaling.mean, ["train"])
            if tried.singles and self._spares_validation:
                final = solved_by_owners(self.fleet, unsummed, scaling.mean, ["train", "val"])
            start = self._chosen(statistics, scaling, tried, final)
        else:
            start = assemble_start(spec, scaling)
        for name, covered in zip(spec.modalities, start.covered, strict=True):
            if self.closed_form and not covered:
                log.warning("Too few samples or devices have '%s' for it to be in the start.", name)
        return start

    def sum_newcomers(self, statistics: Statistics, start: Start) -> None:
        """Add the devices that joined late, once there are enough to hide each other."""
        fleet, scaling = self.fleet, _scaling_of(start)
        if not self.closed_form or fleet.settings.privacy_epsilon:
            return
        newcomers = set().union(*fleet.hosted.values()) - statistics.summed
        if newcomers <= self._tried:
            return
        # What one owner has solved stays as it is: a total of the newcomers alone would replace it.
        names = [name for name in fleet.spec.modalities if name in statistics.modalities]
        self._tried, sums = newcomers, self._summable(newcomers, names)
        if sums[0].shared:
            try:
                census = take_census(self.summation, sums, measure=False)
            except FedweaveError as error:
                log.warning("The start goes without %s. %s", ", ".join(sorted(newcomers)), error)
                return
            self._extend(statistics, census, sums, scaling)
        if late := sorted(newcomers - statistics.summed - self._founders):
            log.warning(
                "The start lacks %s, which came late. A new run would have it.", ", ".join(late)
            )

    def renewed(self, statistics: Statistics, start: Start) -> Start:
        """The start from all totals. The scaling stays, as the network was trained on it."""
        spec = self.fleet.spec
        own = set(spec.modalities) - statistics.modalities
        final = solution_in(start, spec, own)
        tried = solution_in(self.trial_start, spec, own) if self.trial_start else final
        return self._chosen(statistics, _scaling_of(start), tried, final)

    @property
    def _spares_validation(self) -> bool:
        """With a thinned panel there are so many samples that a few more change nothing."""
        fleet = self.fleet
        spared = {fleet.devices[name].declared.spares_validation for name in fleet.validators}
        return spared == {True} and fleet.panel == 1 and self.closed_form

    def _summable(self, devices: Set[str], modalities: Sequence[str]) -> list[Summable]:
        """The training samples, and the validation samples too if fedweave took them from those."""
        fleet, names = self.fleet, sorted(devices)
        training = Summable.of(SamplesBySet(fleet, "train", names), modalities, fleet.spec)
        if not self._spares_validation:
            return [training]
        real = list(filter(training.held.has_enough_real, training.shared))
        validation = Summable.of(SamplesBySet(fleet, "val", names), real, fleet.spec)
        return [training, validation] if validation.shared else [training]

    def _plan(self, census: CensusResult, sums: Summable, scaling: Scaling) -> Plan:
        spec = self.fleet.spec
        measured = [name for name in sums.shared if scaling.scaled[spec.modalities.index(name)]]
        joint = sums.joint if measured == sums.shared else []
        classes = census.classes_in(sums, spec.classes, self.fleet.policy)
        plan = plan_covariances(spec, measured, joint, sums.held.by_set, classes)
        return plan.model_copy(update={"split": sums.held.split})

    def _extend(
        self,
        statistics: Statistics,
        census: CensusResult,
        sums: Sequence[Summable],
        scaling: Scaling,
    ) -> bool:
        """False if there were training samples to sum, and that failed."""
        before = len(statistics.sums)
        for own in sums:
            plan, spared = self._plan(census, own, scaling), own.held.split == "val"
            share = own.held.everything.total() / sum(s.held.everything.total() for s in sums)
            costly = plan.length > MOST_SPARED_NUMBERS and share < LARGE_SPARED_SHARE
            if not plan.parts or (spared and costly):
                break
            summed = extend_statistics(statistics, self.summation, own.held, plan, scaling)
            if not summed and not spared:
                return False
        # Only now: a resumed run takes what is saved as all there is, but may repeat these sums.
        if len(statistics.sums) > before and not self.fleet.hosting.dependable:
            self.checkpoints.save_statistics(statistics)
        return True

    def _chosen(
        self, statistics: Statistics, scaling: Scaling, tried: Solution, final: Solution
    ) -> Start:
        """Validation samples first make the choices, and then go into the start themselves.

        `tried` and `final` are what sole owners have solved, without and with those samples.
        """
        spec, trials = self.fleet.spec, Trials(fleet_judge(self.summation, scaling))

        def solved(given: Solution, *splits: Split) -> Start:
            solution = choose_solution(statistics.parts(*splits), spec, scaling.mean, trials, given)
            return assemble_start(spec, scaling, solution)

        start = solved(tried, "train")
        if final is tried and not statistics.holds_validation:
            return start
        self.trial_start = start
        self.checkpoints.save_trial_start(start)
        return solved(final, "train", "val")


def _scaling_of(start: Start) -> Scaling:
    return Scaling(start.mean, start.factor, start.scaled)
