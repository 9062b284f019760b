"""The sections on how the rounds went, and what they cost."""

import heapq
from collections import defaultdict
from typing import Any

from server_app.report.charts import line_chart
from server_app.report.files import curve
from server_app.report.section import MAX_ROWS, Metrics, Section, Summary


def round_sections(summary: Summary, metrics: Metrics) -> list[Section]:
    """Empty for a finished run that had no rounds."""
    if summary and not metrics:
        return []
    return [*_learning(summary, metrics), *_costs(metrics), _dropped(metrics)]


def cost_tiles(metrics: Metrics) -> list[tuple[str, str]]:
    traffic = sum(record["bytes_down"] + record["bytes_up"] for record in metrics)
    seconds = sum(record["seconds"] for record in metrics)
    tiles = [("sent in rounds", _size(traffic)), ("spent in rounds", _duration(seconds))]
    return tiles if metrics else []


def _learning(summary: Summary, metrics: Metrics) -> list[Section]:
    start = summary.get("start_val_macro_f1")
    scores = {
        "macro-F1": ([] if start is None else [(0, start)]) + curve(metrics, "val_macro_f1"),
        "accuracy": curve(metrics, "val_accuracy"),
    }
    return [
        _lines("Validation", scores, from_zero=False, mark=summary.get("best_round"))
        | {"note": _validation_note(summary)},
        _lines("Training loss", {"mean over the round's devices": curve(metrics, "loss")}),
    ]


def _validation_note(summary: Summary) -> str:
    if (held_out := summary.get("held_out", {}).get("val", "given")) == "given":
        return ""
    flatters = held_out not in ("groups", "devices")
    return f"On held-out {held_out}." + " New people may score much less." * flatters


def _costs(metrics: Metrics) -> list[Section]:
    traffic = {"to devices": curve(metrics, "bytes_down"), "from them": curve(metrics, "bytes_up")}
    return [
        _lines("Bytes per round", traffic, label=_size),
        _lines("Time per round", {"wall time": curve(metrics, "seconds")}, label=_duration),
    ]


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


def _size(count: float) -> str:
    power = min(4, (len(f"{count:.0f}") - 1) // 3)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def _duration(seconds: float) -> str:
    size, unit = (1, "s") if seconds < 600 else (60, "min") if seconds < 36_000 else (3600, "h")
    return f"{seconds / size:.3g} {unit}"
