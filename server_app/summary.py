"""A finished run's `summary.json`, and the lines that users see of it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from fedweave_core.stored.model_file import FORMAT_VERSION
from server_app.checkpoints import Progress
from server_app.nodes.fleet import Fleet
from server_app.selection import Candidate

_LISTED = 15


def summarise(state: Progress, best: Candidate, fleet: Fleet) -> dict[str, Any]:
    """All but the test scores."""
    notes, nodes = state.notes, fleet.requests.roster.declarations.values()
    completions = {node.name: node.completion for node in nodes if node.completion}
    return {
        "format_version": FORMAT_VERSION,
        "rounds": state.round,
        "best_round": best.round,
        "start": "closed-form" if best.model.start.closed_form else "random",
        **fleet.hosting.summary_fields,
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


def describe(summary: Mapping[str, Any]) -> str:
    """The scores as users see them at the end of a run."""
    if summary["accuracy"] is None:
        return "\n".join(
            ["There are no scores, because no device has test samples.", *caveats(summary)]
        )
    lines = [
        f"Test scores {_origin(summary)}:",
        f"  accuracy  {summary['accuracy']:.4f}",
        f"  macro-F1  {_shown(summary['macro_f1'])}",
    ]
    if summary["mean_macro_f1"] is not None:
        scored = sum(device["macro_f1"] is not None for device in summary["devices"])
        lines.append(
            f"  macro-F1 over {scored} devices: "
            f"mean {summary['mean_macro_f1']:.4f}, worst {summary['worst_macro_f1']:.4f}"
        )
    if len(summary["by_modalities"]) > 1:
        by_set = list(summary["by_modalities"].items())[:_LISTED]
        lines += [
            f"  macro-F1 with {name}: {_shown(scores['macro_f1'])}" for name, scores in by_set
        ]
    if privacy := summary["privacy"]:
        lines.append(
            f"  privacy spent: epsilon {privacy['epsilon']:.3g}, delta {privacy['delta']:g}"
        )
    return "\n".join(lines + caveats(summary))


def caveats(summary: Mapping[str, Any]) -> list[str]:
    """What the model or its scores lack, a sentence each."""
    lines = []
    if classes := summary.get("left_out_classes"):
        more = f" and {len(classes) - _LISTED} more" * (len(classes) > _LISTED)
        listed = ", ".join(classes[:_LISTED])
        fate = (
            "Only the rounds learn them"
            if classes[0] in summary["classes"]
            else "Their test samples count as errors"
        )
        lines.append(
            f"Left out of the start, for too few samples in the whole fleet: "
            f"{listed}{more}. {fate}."
        )
    if 0 < summary.get("pooled_test_samples", 0) < summary["test_samples"]:
        lines.append(
            f"Macro-F1 rests on {summary['pooled_test_samples']:,} of the test samples, so "
            "that it cannot be subtracted from an earlier total."
        )
    if unscored := summary.get("unscored_test_samples"):
        lines.append(
            f"{unscored:,} test samples are not scored: their classes came after the run began."
        )
    if failures := (summary.get("completion") or {}).get("failures"):
        name, reason = next(iter(failures.items()))
        lines.append(
            f"Completion failed on {len(failures)} of the nodes, so images stayed masked there. "
            f"{name}: {reason}"
        )
    return lines


def _shown(macro_f1: float | None) -> str:
    return (
        "withheld, as it would show one device's labels" if macro_f1 is None else f"{macro_f1:.4f}"
    )


def _origin(summary: Mapping[str, Any]) -> str:
    if summary["privacy"]:
        return f"after round {summary['rounds']}"
    if not summary["rounds"]:
        return f"of the {summary['start']} start"
    if not summary["best_round"]:
        return f"of the {summary['start']} start, which no round beat on validation data"
    return f"at round {summary['best_round']} of {summary['rounds']}, chosen on validation data"
