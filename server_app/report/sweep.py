"""The tables and the report of a sweep."""

import io
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from fedweave_core.errors import RunError
from fedweave_core.paths import write_atomically
from fedweave_core.spreadsheet import write_csv
from fedweave_core.stored.model_file import FORMAT_VERSION
from fedweave_core.stored.run_layout import SUMMARY
from server_app.report.charts import COLOURS, Point, line_chart
from server_app.report.files import curve, read_metrics, read_versioned
from server_app.report.page import write_page

PLAN = "sweep.json"
PLAN_VERSION = 1
RUNS = "runs"
MARKDOWN = "results.md"
CSV = "results.csv"

SHOWN = {
    "val_macro_f1": "validation macro-F1",
    "macro_f1": "macro-F1",
    "accuracy": "accuracy",
    "mean_macro_f1": "mean device F1",
    "worst_macro_f1": "worst device F1",
}
MEASURES = (*SHOWN, "mean_accuracy", "worst_accuracy", "best_round", "seconds_per_round")

_BODY = """
<p class="note">Mean ± standard deviation over seeds, ranked by validation macro-F1.
The other scores are test scores, at the round that validation chose.</p>
<main>
<section class="wide"><h2>Results</h2>
<table>
<tr><th>rank</th>{% for axis in axes %}<th class="text">{{ axis }}</th>{% endfor %}
{% for name in shown.values() %}<th>{{ name }}</th>{% endfor %}<th class="text">seeds</th></tr>
{% for row in rows %}
<tr><td>{{ loop.index if row.finished }}</td>
{% for axis in axes %}<td class="text">{{ row.choices[axis] }}</td>{% endfor %}
{% for key in shown %}{{ bar(row.mean(key), row.text(key)) }}{% endfor %}
<td class="text">{% for seed, name in row.runs.items() %}
{% if name in row.finished %}<a href="{{ runs }}/{{ name | urlencode }}/report.html">{{ seed }}</a>
{% else %}<s>{{ seed }}</s>
{% endif %}
{% endfor %}</td></tr>
{% endfor %}
</table></section>
<section><h2>Validation macro-F1</h2><p class="note">{{ note }}</p>{{ validation }}</section>
<section><h2>Training loss</h2><p class="note">{{ note }}</p>{{ loss }}</section>
{% if failures %}
<section class="wide"><h2>Failed runs</h2><table>
{% for name, reason in failures.items() %}
<tr><td class="text">{{ name }}</td><td class="text">{{ reason }}</td></tr>
{% endfor %}
</table></section>
{% endif %}
</main>
"""


@dataclass(frozen=True)
class Row:
    """One combination of settings, over its seeds."""

    choices: dict[str, str]
    runs: dict[str, str]  # folder names by seed
    finished: dict[str, dict[str, float | None]]  # measures by folder name

    def mean(self, measure: str) -> float | None:
        values = self._values(measure)
        return fmean(values) if values else None

    def spread(self, measure: str) -> float | None:
        """The sample standard deviation, which one seed does not have."""
        values = self._values(measure)
        return stdev(values) if len(values) > 1 else None

    def text(self, measure: str) -> str:
        numbers = (self.mean(measure), self.spread(measure))
        return " ± ".join(f"{number:.3f}" for number in numbers if number is not None) or "n/a"

    def plain(self) -> dict[str, Any]:
        """The row as `results.csv` has it."""
        values: dict[str, Any] = {**self.choices, "seeds": len(self.finished)}
        for measure in MEASURES:
            values |= {measure: self.mean(measure), f"{measure}_std": self.spread(measure)}
        return values

    def _values(self, measure: str) -> list[float]:
        return [v for run in self.finished.values() if (v := run[measure]) is not None]


def write_sweep_report(folder: Path) -> list[Row]:
    """Write the tables and `report.html` from the finished runs. Returns the ranked rows."""
    plan = read_versioned(folder / PLAN, PLAN_VERSION)
    if plan is None:
        raise RunError(f"{folder} holds no sweep.")
    rows = [
        Row(entry["choices"], entry["runs"], _measure(folder, entry["runs"]))
        for entry in plan["combinations"]
    ]
    # A combination that lost a seed may have lost its worst, so it ranks below the whole ones.
    rows.sort(key=lambda r: (len(r.finished) < len(r.runs), -(r.mean("val_macro_f1") or -1)))
    axes = list(rows[0].choices)
    write_atomically(folder / MARKDOWN, _markdown(axes, rows).encode())
    write_atomically(folder / CSV, _csv(rows).encode())

    best = {
        f"{rank}. {', '.join(row.choices.values())}": [
            read_metrics(folder / RUNS / name) for name in row.finished
        ]
        for rank, row in enumerate(rows[: len(COLOURS)], 1)
    }
    curves = {
        key: {name: _mean_curve(runs, key) for name, runs in best.items()}
        for key in ("val_macro_f1", "loss")
    }
    write_page(
        folder,
        _BODY,
        axes=axes,
        rows=rows,
        shown=SHOWN,
        runs=RUNS,
        failures=plan["failures"],
        note="Means over seeds"
        + (f", for the best {len(best)}." if len(best) < len(rows) else "."),
        validation=line_chart("Validation macro-F1", curves["val_macro_f1"], from_zero=False),
        loss=line_chart("Training loss", curves["loss"]),
    )
    return rows


def _measure(folder: Path, runs: dict[str, str]) -> dict[str, dict[str, float | None]]:
    finished = {}
    for name in runs.values():
        if summary := read_versioned(folder / RUNS / name / SUMMARY, FORMAT_VERSION):
            seconds = [value for _, value in curve(read_metrics(folder / RUNS / name), "seconds")]
            summary["seconds_per_round"] = fmean(seconds) if seconds else None
            finished[name] = {measure: summary[measure] for measure in MEASURES}
    return finished


def _mean_curve(runs: list[list[dict[str, Any]]], key: str) -> list[Point]:
    by_round = defaultdict(list)
    for metrics in runs:
        for number, value in curve(metrics, key):
            by_round[number].append(value)
    return [
        (n, fmean(values)) for n, values in sorted(by_round.items()) if len(values) == len(runs)
    ]


def _markdown(axes: list[str], rows: list[Row]) -> str:
    table = [["rank", *map(_markdown_text, axes), "seeds", *SHOWN.values()]]
    for rank, row in enumerate(rows, 1):
        done, planned = len(row.finished), len(row.runs)
        table.append(
            [
                str(rank) if done else "",
                *map(_markdown_text, row.choices.values()),
                str(done) if done == planned else f"{done} of {planned}",
                *map(row.text, SHOWN),
            ]
        )
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in table)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\|`*_<\[&~]", r"\\\g<0>", " ".join(text.split()))


def _csv(rows: list[Row]) -> str:
    content = io.StringIO()
    records = [{"rank": n if row.finished else None} | row.plain() for n, row in enumerate(rows, 1)]
    lines: list[list[Any]] = [list(records[0]), *(list(record.values()) for record in records)]
    write_csv(lines, content)
    return content.getvalue()
