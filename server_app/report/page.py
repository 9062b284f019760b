"""The page around a report. Templates live in Python files: a Flower bundle drops others."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from fedweave_core.paths import write_atomically
from fedweave_core.score_text import share
from fedweave_core.stored.run_layout import REPORT

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
{% if reload_seconds %}<meta http-equiv="refresh" content="{{ reload_seconds }}">{% endif %}
<title>{{ title }} · fedweave</title>
<style>
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: #f4f6f9;
  max-width: 1120px; margin: 0 auto; padding: 20px; overflow-wrap: anywhere; }
h1 { font-size: 22px; margin: 0; }
h2 { font-size: 15px; margin: 0 0 6px; }
main { display: grid; gap: 14px; grid-template-columns: repeat(2, minmax(0, 1fr)); }
section, .tile { background: #fff; border: 1px solid #dde2ea; border-radius: 8px;
  padding: 12px 16px; overflow-x: auto; }
.wide { grid-column: 1 / -1; }
.answers { display: flex; flex-wrap: wrap; gap: 14px; margin: 12px 0; }
.answers section { flex: 1 1 280px; border-top: 3px solid #0072b2; }
.answers p { margin: 6px 0 0; }
.caveat { border-left: 3px solid #d55e00; padding-left: 8px; margin: 6px 0; }
.tiles { display: flex; flex-wrap: wrap; gap: 14px; margin: 14px 0; }
.tile { flex: 1 1 110px; color: #566173; white-space: pre-line; }
.tile b { display: block; font-size: 24px; color: #1c2430; }
.note, .legend { color: #566173; font-size: 12.5px; margin: 4px 0 8px; }
.legend span { margin-right: 12px; display: inline-block; }
.legend i { display: inline-block; width: 14px; height: 3px; margin: 0 5px 3px 0; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 8px; text-align: right; border-bottom: 1px solid #edf0f4;
  white-space: nowrap; }
th { font-size: 12.5px; color: #566173; white-space: normal; overflow-wrap: normal; }
.text { text-align: left; white-space: normal; overflow-wrap: break-word; }
.bar { background: linear-gradient(90deg, #cfe4f3 var(--share), #0000 0); min-width: 64px; }
pre { margin: 0; font-size: 12.5px; white-space: pre-wrap; columns: 240px; }
a { color: #0072b2; }
svg { display: block; width: 100%; font-size: 11px; fill: #566173; }
.grid { stroke: #e6eaf0; }
.mark { stroke: #566173; stroke-dasharray: 3 3; }
.line { fill: none; stroke-width: 2; stroke-linejoin: round; stroke-linecap: round; }
.thin .line { stroke-width: 1; }
.map rect { fill: #0072b2; }
.map .paper { fill: #f7f9fb; }
.on-dark, .on-light { text-anchor: middle; fill: #1c2430; }
.on-dark { fill: #fff; }
@media (max-width: 760px) { section { grid-column: 1 / -1; } }
@media (max-width: 480px) {
  body, section, .tile { padding: 10px; }
  th, td { padding: 3px 4px; font-size: 12px; }
  .bar { min-width: 0; }
}
</style>
{% macro bar(value, text) -%}
<td class="bar" style="--share:{{ (100 * (value or 0)) | round(1) }}%">{{ text }}</td>
{%- endmacro %}
{% macro words(text) -%}
{% for part in text.split("`") %}
{% if loop.index is even %}<code>{{ part }}</code>{% else %}{{ part }}{% endif %}
{% endfor %}
{%- endmacro %}
<h1>{{ title }}</h1>
"""


def write_page(folder: Path, body: str, **values: Any) -> Path:
    """Render the template `body` into the folder's report."""
    write_atomically(folder / REPORT, render_page(folder.resolve().name, body, **values))
    return folder / REPORT


def render_page(title: str, body: str, **values: Any) -> bytes:
    return _template(body).render(title=title, **values).encode(errors="replace")


@cache
def _template(body: str) -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, optimized=False)
    environment.filters["score"] = share
    return environment.from_string(_HEAD + body)
