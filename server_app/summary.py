"""A finished run's `summary.json`."""

from dataclasses import asdict, dataclass
from typing import Any

from fedweave_core.stored.model_file import FORMAT_VERSION, StoredModel
from server_app.checkpoints import Progress
from server_app.nodes.fleet import Fleet, HostedDevice
from server_app.scores.counts import Counts
from server_app.scores.numbers import scores_of
from server_app.selection import Candidate


@dataclass(frozen=True)
class Tested:
    """A run's chosen model, and all that its summary is made of."""

    model: StoredModel
    devices: dict[str, HostedDevice]
    facts: dict[str, Any]
    counts: Counts
    own_data: dict[str, Any] | None

    def summary(self) -> dict[str, Any]:
        scores = scores_of(self.counts, self.model.spec, self.devices)
        return self.facts | scores | {"own_data": self.own_data}


def facts_of(state: Progress, best: Candidate, fleet: Fleet) -> dict[str, Any]:
    """All but the test scores."""
    notes, nodes = state.notes, fleet.requests.roster.declarations.values()
    completions = {node.name: node.completion for node in nodes if node.completion}
    return {
        "format_version": FORMAT_VERSION,
        "folds": None,
        "rounds": state.round,
        "forgone_rounds": max((fleet.settings.rounds or 0) - state.round, 0),
        "light_devices": sorted(fleet.light),
        "best_round": best.round,
        "start": "closed-form" if best.model.start.closed_form else "random",
        **fleet.hosting.summary_fields,
        "dealt_devices": fleet.dealt,
        "val_accuracy": best.score.accuracy if best.score.samples else None,
        "val_macro_f1": best.score.macro_f1 if best.score.samples else None,
        "start_val_macro_f1": notes.start_val_macro_f1,
        "privacy": notes.privacy and asdict(notes.privacy),
        "left_out_classes": notes.left_out,
        "traffic": fleet.traffic.busiest(),
        "completion": {
            "missing": sum(outcome.missing for outcome in completions.values()),
            "completed": sum(outcome.completed for outcome in completions.values()),
            "failures": {name: c.failure for name, c in sorted(completions.items()) if c.failure},
        }
        if fleet.settings.completion.method != "mask"
        else None,
        "msa_weights": {
            model: {source: weight / sum(totals.values()) for source, weight in totals.items()}
            for model, totals in notes.msa_weights.items()
        },
    }
