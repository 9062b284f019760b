"""When a fleet makes its next version."""

import math
from collections.abc import Mapping, Set
from datetime import datetime, timedelta

from fedweave.deployment.versions.history import History, PlannedRun
from fedweave_core.score_text import counted, named
from fedweave_core.settings import Settings
from server_app.upkeep.reports import Report

ENOUGH_CHANGED = 0.05  # of the fleet's samples
FEW_CHANGES_WAIT = 7  # intervals, after which any change is enough


def refreshes_by_itself(history: History, settings: Settings) -> bool:
    """Each run would spend a privacy budget anew."""
    return bool(settings.refresh_hours) and not settings.privacy_epsilon and not history.rolled_back


def cause_to_refresh(
    history: History, reports: Mapping[str, Report], settings: Settings, now: datetime
) -> str:
    """Empty unless one is due. Changes count from the newest version, held back or not."""
    if not (history.versions and history.refreshed and refreshes_by_itself(history, settings)):
        return ""
    newest = history.versions[-1]
    waited = (now - history.refreshed) / timedelta(hours=settings.refresh_hours)
    changes = {
        name: report.changes
        for name, report in sorted(reports.items())
        if report.changes and report.changes_since == newest.run and not report.problem
    }
    if waited < 1:
        return ""
    # A device that two runs in a row could not use must not bring a new one at every interval.
    if waited < FEW_CHANGES_WAIT and len(history.versions) > 1:
        for name in set(newest.missed) & set(history.versions[-2].missed):
            changes.pop(name, None)
    if joined := [n for n, own in changes.items() if own.samples and n not in newest.teachers]:
        return f"data from {named(joined)}"
    if not (changed := sum(own.changed for own in changes.values())):
        return ""
    if any(own.novel for own in changes.values()):
        return "a new class or sensor"
    enough = changed >= ENOUGH_CHANGED * sum(own.samples for own in changes.values())
    return counted(changed, "changed samples") if enough or waited >= FEW_CHANGES_WAIT else ""


def nodes_needed(run: PlannedRun, settings: Settings, members: int) -> int:
    """A device that is summed alone is hidden by nobody."""
    if not run.repeats and run.patience is None:
        return settings.min_nodes
    return max(settings.min_nodes, min(2, members), math.ceil(settings.quorum * members))


def awaited(run: PlannedRun, absent: Set[str], now: datetime) -> str:
    """Why a run that has not begun should wait for the absent devices, or ""."""
    if not absent:
        return ""
    names = named(sorted(absent))
    if run.patience is None:
        return f"Waiting for {names}. To start without, set `min-nodes` in the experiment."
    if now < (end := run.time + timedelta(seconds=run.patience)):
        return f"The next version waits for {names} until {end.astimezone():%Y-%m-%d %H:%M}."
    return ""
