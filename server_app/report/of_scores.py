"""The sections on test scores."""

from fedweave_core.modality import set_name
from fedweave_core.score_text import digits_for_samples, points, span
from server_app.report.charts import heatmap
from server_app.report.section import MAX_MAPPED_CLASSES, Section, Summary, weakest
from server_app.scores.answers import MODELS, compared_devices
from server_app.scores.caveats import has_noisy_scores


def score_sections(summary: Summary) -> list[Section | None]:
    if has_noisy_scores(summary):
        return []
    return [
        _own_data(summary),
        _sensors(summary),
        _modality_sets(summary),
        _devices(summary),
        _folds(summary),
        _confusion(summary),
        _classes(summary),
    ]


def _own_data(summary: Summary) -> Section | None:
    devices = compared_devices(summary)
    rows = [(d["name"], d["test_samples"], *(d[m]["accuracy"] for m in MODELS)) for d in devices]
    section = weakest("Alone, shared and personal", ("device", "test samples", *MODELS), rows)
    if section:
        common = summary["own_data"]["test"] == "common"
        where = "the common test split, which stood in" if common else "each one's own test samples"
        section["note"] += f" Accuracy on {where}."
        section["digits"] = digits_for_samples(min(d["test_samples"] for d in devices))
    return section


def _sensors(summary: Summary) -> Section | None:
    rows = [
        (name, points(w["gain"], w["interval"]), w["test_samples"], w["without"], w["with"])
        for name, w in summary.get("sensors", {}).items()
        if w
    ]
    if not rows:
        return None
    return {
        "title": "What each sensor adds",
        "note": "Accuracy on the test samples that have this sensor and another.",
        "headings": ("sensor", "adds", "test samples", "without", "with"),
        "rows": rows,
        "digits": digits_for_samples(min(row[2] for row in rows)),
    }


def _modality_sets(summary: Summary) -> Section | None:
    rows = [
        (
            name,
            scores.get("test_samples", int(summary["test_samples"])),
            scores["accuracy"],
            span(scores["interval"]) if scores.get("interval") else "",
            scores["macro_f1"],
        )
        for name, scores in summary.get("by_modalities", {}).items()
    ]
    headings = ("modalities", "test samples", "accuracy", "its interval", "macro-F1")
    section = weakest("Modality sets", headings, rows)
    if section and "intervals" in summary:
        section["note"] += " Each is scored on the test samples that have all of its modalities."
    return section


def _devices(summary: Summary) -> Section | None:
    devices = summary.get("devices", [])
    rows = [(d["name"], set_name(d["modalities"]), d["samples"], d["macro_f1"]) for d in devices]
    section = weakest("Devices", ("device", "modalities", "training samples", "macro-F1"), rows)
    if section:
        section["note"] += " The shared model, with only each device's modalities."
        if common := sum(device.get("test") == "common" for device in devices):
            section["note"] += (
                f" The common test split stood in for {common:,} without test samples of their own."
            )
    return section


def _folds(summary: Summary) -> Section | None:
    if not (folds := summary.get("folds")):
        return None
    return {
        "title": "Folds",
        "note": "Each has its own report, in the folder folds/NUMBER.",
        "headings": ("fold", "test samples", "accuracy", "macro-F1"),
        "rows": [(n, f["test_samples"], f["accuracy"], f["macro_f1"]) for n, f in enumerate(folds)],
    }


def _confusion(summary: Summary) -> Section | None:
    title, counts, classes = (
        "Confusion matrix",
        summary.get("confusion"),
        summary.get("classes", []),
    )
    if not counts:
        note = "None was summed, since it would have shown a single device's labels."
        return {"title": title, "note": note} if summary.get("test_samples") else None
    if len(classes) > MAX_MAPPED_CLASSES:
        return {"title": title, "note": "Too many classes to draw. summary.json has the counts."}
    return {
        "title": title,
        "note": "Rows are true classes and columns are predictions.",
        "chart": heatmap(title, classes, classes, counts),
        "wide": len(classes) > 12,
    }


def _classes(summary: Summary) -> Section | None:
    if not (counts := summary.get("confusion")):
        return None
    classes, predicted, rows = summary["classes"], list(map(sum, zip(*counts, strict=True))), []
    for index, row in enumerate(counts):
        if samples := sum(row):
            errors = [*row[:index], 0, *row[index + 1 :]]
            rival = classes[errors.index(max(errors))] if any(errors) else ""
            f1 = 2 * row[index] / (samples + predicted[index])
            rows.append((classes[index], rival, int(samples), f1))
    return weakest("Classes", ("class", "most often taken for", "samples", "F1"), rows)
