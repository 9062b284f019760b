"""Have the fleet try the start's candidates on its validation samples."""

from collections.abc import Sequence

import numpy as np

from fedweave_core.protocol.messages.trial import Contest, Trial, Verdict
from models.linear_start import Scaling
from models.start_selection import Judge
from server_app.sums.coverage import SamplesBySet
from server_app.sums.summation import Summation, Wanted


def fleet_judge(summation: Summation, scaling: Scaling) -> Judge:
    """A contest gets no verdict if its total would show one device's counts by class."""
    fleet = summation.fleet
    held, reach = SamplesBySet(fleet, "val"), scaling.reach(fleet.spec)

    def judge(contests: Sequence[Contest], prior: np.ndarray) -> list[Verdict | None]:
        entries, veils, sums = [], [], []
        for contest in contests:
            covered = held.having(contest.modalities)
            lone = summation.hides and len(covered.rows) == 1
            entries.append(contest.model_copy(update={"lone": lone}))
            veils.append("" if lone else covered.veil)
            sums.append(covered)
        request = Trial(
            **fleet.data_fields,
            centre=scaling.mean,
            reach=reach,
            prior=prior,
            contests=entries,
            veils=veils,
        )
        wanted = [
            Wanted(request.slot(index), own.devices, least=1)
            if entries[index].lone
            else Wanted(request.slot(index), own.devices, own.topic)
            for index, own in enumerate(sums)
        ]
        totals = summation.insist(request, wanted).totals
        return [
            contest.verdict(total.values) if (total := totals.get(want.slot.name)) else None
            for contest, want in zip(entries, wanted, strict=True)
        ]

    return judge
