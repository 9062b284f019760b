"""The report of one run."""

import heapq
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from fedweave_core.errors import RunError
from fedweave_core.modality import set_name
from fedweave_core.stored.model_file import FORMAT_VERSION
from fedweave_core.stored.run_layout import SETTINGS, SUMMARY
from server_app.nodes.hosting import hosting_in
from server_app.report.charts import heatmap, line_chart
from server_app.report.files import curve, read_metrics, read_versioned
from server_app.report.page import write_page
from server_app.summary import caveats

MAX_ROWS = 20  # of a table; summary.json has them all
MAX_MAPPED_DEVICES = 40
MAX_MAPPED_CLASSES = 128

_BODY = """
<p class="note">{{ lead }}</p>
<div class="tiles">
{% for name, value in tiles %}<div class="tile"><b>{{ value }}</b>{{ name }}</div>{% endfor %}
</div>
<main>
{% for section in sections %}
<section{% if section.wide %} class="wide"{% endif %}>
<h2>{{ section.title }}</h2>
{% if section.note %}<p class="note">{{ section.note }}</p>{% endif %}
{{ section.chart }}
{% if section.rows %}
<table>
<tr>{% for heading in section.headings %}
<th{% if section.rows[0][loop.index0] is string %} class="text"{% endif %}>{{ heading }}</th>
{% endfor %}</tr>
{% for row in section.rows %}
<tr>{% for cell in row %}
{% if cell is string %}<td class="text">{{ cell | truncate(300) }}</td>
{% elif cell is integer %}<td>{{ "{:,}".format(cell) }}</td>
{% else %}{{ bar(cell, cell | score) }}{% endif %}
{% endfor %}</tr>
{% endfor %}
</table>
{% endif %}
</section>
{% endfor %}
<section class="wide"><h2>Settings</h2><pre>{{ settings }}</pre></section>
</main>
"""

Section = dict[str, Any]
Summary = dict[str, Any]
Metrics = list[dict[str, Any]]


def write_report(folder: Path) -> Path:
    """Write `report.html` for the run in `folder`, finished or not, and return its path."""
    if not (folder / SETTINGS).is_file():
        raise RunError(f"{folder} holds no run. Name the folder that `fedweave run` printed.")
    metrics = read_metrics(folder)
    summary = read_versioned(folder / SUMMARY, FORMAT_VERSION) or {}
    sections = [
        *_learning(summary, metrics),
        _confusion(summary),
        _classes(summary),
        _devices(summary),
        _fleet_labels(summary),
        _modality_sets(summary),
        _fleet_modalities(summary),
        _msa_weights(summary),
        _dropped(metrics),
        *_costs(metrics),
    ]
    return write_page(
        folder,
        _BODY,
        lead=_lead(summary, metrics),
        tiles=_tiles(summary, metrics),
        sections=[section for section in sections if section],
        settings=(folder / SETTINGS).read_text("utf-8"),
    )


def _lead(summary: Summary, metrics: Metrics) -> str:
    if not summary:
        return (
            f"This run has not finished, so it has no test scores. Rounds so far: {len(metrics)}."
        )
    start = " (the start itself)" if summary["best_round"] == 0 else ""
    lead = (
        f"{len(summary['devices']):,} {hosting_in(summary).name} devices, "
        f"{len(summary['classes']):,} classes, {summary['start']} start. "
        f"Scores are on {int(summary['test_samples']):,} test samples, with the model that "
        f"validation chose: round {summary['best_round']}{start} of {summary['rounds']}."
    )
    if privacy := summary["privacy"]:
        lead += f" Privacy spent: epsilon {privacy['epsilon']:.3g}, delta {privacy['delta']:g}."
    return " ".join([lead, *caveats(summary)])


def _tiles(summary: Summary, metrics: Metrics) -> list[tuple[str, str]]:
    scores = {
        "macro_f1": "macro-F1",
        "accuracy": "accuracy",
        "mean_macro_f1": "mean device F1",
        "worst_macro_f1": "worst device F1",
    }
    tiles = [
        (name, f"{summary[k]:.3f}") for k, name in scores.items() if summary.get(k) is not None
    ]
    traffic = sum(record["bytes_down"] + record["bytes_up"] for record in metrics)
    seconds = sum(record["seconds"] for record in metrics)
    return [*tiles, ("sent in rounds", _bytes(traffic)), ("spent in rounds", _duration(seconds))]


def _learning(summary: Summary, metrics: Metrics) -> list[Section]:
    start = summary.get("start_val_macro_f1")
    scores = {
        "macro-F1": ([] if start is None else [(0, start)]) + curve(metrics, "val_macro_f1"),
        "accuracy": curve(metrics, "val_accuracy"),
    }
    return [
        _lines("Validation", scores, from_zero=False, mark=summary.get("best_round")),
        _lines("Training loss", {"mean over the round's devices": curve(metrics, "loss")}),
    ]


def _costs(metrics: Metrics) -> list[Section]:
    traffic = {"to devices": curve(metrics, "bytes_down"), "from them": curve(metrics, "bytes_up")}
    return [
        _lines("Bytes per round", traffic, label=_bytes),
        _lines("Time per round", {"wall time": curve(metrics, "seconds")}, label=_duration),
    ]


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
    return _weakest("Classes", ("class", "most often taken for", "samples", "F1"), rows)


def _modality_sets(summary: Summary) -> Section | None:
    rows = [
        (name, scores["devices"], scores["accuracy"], scores["macro_f1"])
        for name, scores in summary.get("by_modalities", {}).items()
    ]
    return _weakest("Modality sets", ("modalities", "devices", "accuracy", "macro-F1"), rows)


def _devices(summary: Summary) -> Section | None:
    rows = [
        (device["name"], set_name(device["modalities"]), device["samples"], device["macro_f1"])
        for device in summary.get("devices", [])
    ]
    section = _weakest("Devices", ("device", "modalities", "training samples", "macro-F1"), rows)
    if section:
        section["note"] += " Each is scored with only its own modalities."
    return section


def _fleet_modalities(summary: Summary) -> Section | None:
    if not (devices := summary.get("devices")):
        return None
    owners = Counter(name for device in devices for name in device["modalities"])
    return {
        "title": "The fleet's modalities",
        "headings": ("modality", "devices", "share of the fleet"),
        "rows": [(name, count, count / len(devices)) for name, count in sorted(owners.items())],
    }


def _fleet_labels(summary: Summary) -> Section | None:
    devices = [device for device in summary.get("devices", []) if device.get("class_counts")]
    if not devices or len(classes := summary["classes"]) > MAX_MAPPED_CLASSES:
        return None
    count = min(len(devices), MAX_MAPPED_DEVICES)
    shown = [devices[index * len(devices) // count] for index in range(count)]
    counts = [[device["class_counts"].get(name, 0) for name in classes] for device in shown]
    title, sample = "The fleet's labels", f", for {count} of the {len(devices):,} devices"
    return {
        "title": title,
        "note": f"Training samples by class{sample if count < len(devices) else ''}.",
        "chart": heatmap(title, [device["name"] for device in shown], classes, counts),
        "wide": len(classes) > 12,
    }


def _msa_weights(summary: Summary) -> Section | None:
    if not (weights := summary.get("msa_weights")):
        return None
    totals: dict[str, float] = defaultdict(float)
    for shares in weights.values():
        for source, share in shares.items():
            totals[source] += share
    sources = sorted(heapq.nlargest(MAX_MAPPED_DEVICES, totals, totals.__getitem__))
    models = [name for name in sources if name in weights] or sorted(weights)[:MAX_MAPPED_DEVICES]
    values = [[weights[model].get(source, 0) for source in sources] for model in models]
    part = f" These are the {len(sources)} heaviest sets." if len(sources) < len(totals) else ""
    return {
        "title": "MSA weights",
        "note": f"The share that each model (row) took from each modality set (column).{part}",
        "chart": heatmap("MSA weights", models, sources, values, label="{:.2f}".format),
        "wide": len(sources) > 12,
    }


def _dropped(metrics: Metrics) -> Section:
    rounds: dict[tuple[str, str], list[int]] = defaultdict(list)
    for record in metrics:
        for reply in record["dropped"]:
            rounds[reply["device"], reply["reason"]].append(record["round"])
    commonest = heapq.nlargest(MAX_ROWS, rounds.items(), key=lambda item: len(item[1]))
    total = sum(map(len, rounds.values()))
    return {
        "title": "Dropped replies",
        "note": f"{total:,} in all, the commonest first." if total else "None.",
        "headings": ("device", "reason", "times", "last round"),
        "rows": [(*cause, len(numbers), numbers[-1]) for cause, numbers in commonest],
    }


def _lines(title: str, series: dict[str, Any], **options: Any) -> Section:
    return {"title": title, "chart": line_chart(title, series, **options)}


def _weakest(title: str, headings: tuple[str, ...], rows: list[Any]) -> Section | None:
    """A table that is sorted by its last column, and cut to MAX_ROWS."""
    if not rows:
        return None
    shown = heapq.nsmallest(MAX_ROWS, rows, key=lambda row: 2 if row[-1] is None else row[-1])
    note = f"The weakest {MAX_ROWS} of {len(rows):,}." if len(rows) > MAX_ROWS else "Weakest first."
    return {"title": title, "note": note, "headings": headings, "rows": shown}


def _bytes(count: float) -> str:
    power = min(4, (len(f"{count:.0f}") - 1) // 3)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def _duration(seconds: float) -> str:
    size, unit = (1, "s") if seconds < 600 else (60, "min") if seconds < 36_000 else (3600, "h")
    return f"{seconds / size:.3g} {unit}"
