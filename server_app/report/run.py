"""The report of one run."""

from pathlib import Path

from fedweave_core.errors import RunError
from fedweave_core.score_text import counted, digits_for, interval_note, share, span
from fedweave_core.stored.model_file import FORMAT_VERSION
from fedweave_core.stored.run_layout import SETTINGS, SUMMARY
from server_app.nodes.hosting import hosting_in
from server_app.report.files import read_metrics, read_versioned
from server_app.report.of_fleet import fleet_sections
from server_app.report.of_rounds import cost_tiles, round_sections
from server_app.report.of_scores import score_sections
from server_app.report.page import write_page
from server_app.report.section import Metrics, Summary
from server_app.scores.answers import answers, devices_differ
from server_app.scores.caveats import caveats, has_noisy_scores
from server_app.scores.printed import origin, why_no_scores

_BODY = """
<div class="answers">
{% for answer in answers %}
<section><h2>{{ answer.question }}</h2>
{% for paragraph in answer.paragraphs %}
<p>{{ words(paragraph) }}</p>
{% endfor %}
</section>
{% endfor %}
</div>
<p class="note">{{ lead }}</p>
{% for caveat in caveats %}<p class="caveat">{{ caveat }}</p>{% endfor %}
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
{% else %}{{ bar(cell, cell | score(section.digits or digits)) }}{% endif %}
{% endfor %}</tr>
{% endfor %}
</table>
{% endif %}
</section>
{% endfor %}
<section class="wide"><h2>Settings</h2><pre>{{ settings }}</pre></section>
</main>
"""


def write_report(folder: Path) -> Path:
    """Write `report.html` for the run in `folder`, finished or not, and return its path."""
    if not (folder / SETTINGS).is_file():
        raise RunError(f"{folder} holds no run. Name the folder that `fedweave run` printed.")
    metrics = read_metrics(folder)
    summary = read_versioned(folder / SUMMARY, FORMAT_VERSION) or {}
    sections = score_sections(summary) + fleet_sections(summary)
    return write_page(
        folder,
        _BODY,
        answers=answers(summary),
        lead=_lead(summary, metrics),
        caveats=caveats(summary) if summary else [],
        tiles=_score_tiles(summary) + cost_tiles(metrics),
        digits=_digits(summary),
        sections=[*filter(None, sections), *round_sections(summary, metrics)],
        settings=(folder / SETTINGS).read_text("utf-8"),
    )


def _lead(summary: Summary, metrics: Metrics) -> str:
    if not summary:
        return (
            f"This run has not finished, so it has no test scores. Rounds so far: {len(metrics)}."
        )
    devices = counted(len(summary["devices"]), f"{hosting_in(summary).name} devices")
    lead = f"{devices}, {len(summary['classes']):,} classes. "
    if summary["accuracy"] is None:
        lead += why_no_scores(summary)
    elif has_noisy_scores(summary):
        margin = max(filter(None, summary["privacy"]["margins"].values()))
        lead += f"Test scores from noisy counts, which may be off by {margin:.2f}."
    else:
        lead += f"Scores on {int(summary['test_samples']):,} test samples, {origin(summary)}."
        lead += f" {interval_note(summary['intervals'])}" if "intervals" in summary else ""
    return lead


def _digits(summary: Summary) -> int:
    if has_noisy_scores(summary):
        return 2
    return digits_for(summary["intervals"]["accuracy"]) if "intervals" in summary else 3


def _score_tiles(summary: Summary) -> list[tuple[str, str]]:
    scores = {"macro_f1": "macro-F1", "accuracy": "accuracy"}
    for key in scores:
        if interval := summary.get("intervals", {}).get(key):
            scores[key] += f"\n({span(interval)})"
    if summary and devices_differ(summary):
        scores |= {"mean_macro_f1": "mean device F1", "worst_macro_f1": "worst device F1"}
    return [
        (name, share(summary[key], _digits(summary)))
        for key, name in scores.items()
        if summary.get(key) is not None
    ]
