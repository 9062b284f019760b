"""The sections on who holds what."""

import heapq
from collections import Counter, defaultdict

from server_app.report.charts import heatmap
from server_app.report.section import MAX_MAPPED_CLASSES, Section, Summary

MAX_MAPPED_DEVICES = 40


def fleet_sections(summary: Summary) -> list[Section | None]:
    return [_fleet_labels(summary), _fleet_modalities(summary), _msa_weights(summary)]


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
