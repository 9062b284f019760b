"""Whether a new version may replace the current one without the operator."""

import math
from collections.abc import Mapping, Set
from typing import Any

from fedweave.deployment.versions.history import Contest, Version
from fedweave_core.score_text import counted, named, share
from server_app.upkeep.comparison import Comparison

# A lower macro-F1 counts as equal within a standard error, kept between these.
LEAST_SLACK, MOST_SLACK = 0.01, 0.03
SUSPECT_DROP = 0.1  # in the current version's accuracy, from its own test to the present data
LEAST_REGAINED = 1 / 3  # of such a drop
CHANCE_ERRORS = 2.5  # so many more on one device say nothing


def contest_of(comparison: Comparison, against: Version) -> Contest:
    scorers = [own for own in comparison.devices if own.current.samples and own.candidate.samples]
    harmed = [
        own.name
        for own in scorers
        if own.current.accuracy - own.candidate.accuracy
        > max(SUSPECT_DROP, CHANCE_ERRORS / own.candidate.samples)
    ]
    return Contest(
        against=against.number,
        current=comparison.pooled("current"),
        candidate=comparison.pooled("candidate"),
        rows=sum(own.rows for own in scorers),
        devices=len(scorers),
        harmed=harmed,
    )


def objection(candidate: Version, current: Version, contest: Contest, members: Set[str]) -> str:
    """Why the candidate is held back, or "". `members` are the fleet's devices."""
    old, new, other = contest.current, contest.candidate, f"version {current.number}"
    if not (samples := min(old.samples, new.samples)):
        return f"No device could score it beside {other}, on test samples that are new to both."

    absent = sorted(members & current.teachers - candidate.teachers)
    had, has = ([*own.classes, *own.sensors] for own in (current, candidate))
    if absent and (lost := [name for name in had if name not in has]):
        return f"It was made without {named(absent)}, and lacks {named(lost)}."

    error = math.sqrt(old.macro_f1 * (1 - old.macro_f1) / max(contest.rows, 1))
    if old.macro_f1 - new.macro_f1 > min(max(error, LEAST_SLACK), MOST_SLACK):
        return (
            f"Its mean device F1 is {share(new.macro_f1)} where {other} has {share(old.macro_f1)}, "
            f"on the same {counted(samples, 'test samples')}."
        )

    # One large device with wrong labels can outweigh all others in the mean.
    if contest.harmed and 2 * len(contest.harmed) >= contest.devices:
        return (
            f"On {named(contest.harmed)}, its accuracy is over {100 * SUSPECT_DROP:.0f} points "
            f"below that of {other}. Check that the devices' labels agree."
        )

    # Labels that have gone wrong in the test samples too make both models look equally bad.
    drop = (current.accuracy or 0) - old.accuracy
    if drop > SUSPECT_DROP and new.accuracy - old.accuracy < LEAST_REGAINED * drop:
        return (
            f"The accuracy of {other} has fallen from {share(current.accuracy)} to "
            f"{share(old.accuracy)} on the present data, and this one reaches only "
            f"{share(new.accuracy)}. Check the devices' labels and sensors."
        )
    return ""


def private_objection(
    candidate: Version, current: Version, privacy: Mapping[str, Any], members: Set[str]
) -> str:
    """Devices compare nothing in a private run, so each version's own test score must do."""
    other = f"version {current.number}"
    if absent := sorted(members & current.teachers - candidate.teachers):
        return f"It was made without {named(absent)}, which {other} has learned from."
    if candidate.accuracy is None:
        return "Its test samples are too few to give a score through the noise."
    slack = MOST_SLACK + privacy["margins"]["accuracy"]
    if (current.accuracy or 0) - candidate.accuracy > slack:
        return (
            f"Its accuracy is about {share(candidate.accuracy)}, where {other} had "
            f"{share(current.accuracy)} in its own test."
        )
    return ""
