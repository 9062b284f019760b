"""`status.html`, which the supervisor keeps up to date."""

import math
import time
from pathlib import Path

from fedweave.deployment.status.facts import Status, gather_status
from fedweave.deployment.status.tables import (
    age,
    alerts,
    device_cells,
    score,
    version_cells,
    version_notes,
    without_empty_columns,
)
from fedweave_core.errors import FedweaveError
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log
from server_app.report.page import render_page

PAGE = "status.html"
LOOK_SECONDS = 5
RELOAD_SECONDS = 60

_BODY = """
<style>
.stack th, .stack td { text-align: left; }
.stack .joined td { border-bottom: 0; }
.stack td.note { white-space: normal; padding-top: 0; }
.stack td:first-child:not(.note) { font-weight: 600; white-space: normal; }
.marked td { color: #b34700; }
@media (max-width: 760px) {
  .stack tr:first-child, .stack td:empty { display: none; }
  .stack tr { display: flex; flex-wrap: wrap; padding: 4px 0; border-bottom: 1px solid #edf0f4; }
  .stack tr.joined { border-bottom: 0; }
  .stack td { border: 0; padding: 1px 14px 1px 0; font-size: 13px; }
  .stack td:first-child { width: 100%; }
  .stack td[data-heading]::before { content: attr(data-heading) " "; color: #566173;
    font-weight: 400; }
}
</style>
{% macro table(rows) -%}
<table class="stack">
<tr>{% for heading in rows[0].cells %}<th>{{ heading }}</th>{% endfor %}</tr>
{% for row in rows %}
<tr class="{{ 'joined' if row.notes }} {{ 'marked' if row.marked }}">
{% for heading, cell in row.cells.items() %}<td data-heading="{{ heading }}">{{ cell }}</td>
{% endfor %}</tr>
{% if row.notes %}
<tr><td class="note" colspan="{{ row.cells | length }}">{{ words(row.notes | join(" ")) }}</td></tr>
{% endif %}
{% endfor %}
</table>
{%- endmacro %}
<p class="note">As of {{ time }}. If that is over two minutes ago, the supervisor has stopped.</p>
<p>{{ words(news) }}</p>
{% for alert in alerts %}<p class="caveat">{{ words(alert) }}</p>{% endfor %}
<div class="tiles">
{% for name, value in tiles %}<div class="tile"><b>{{ value }}</b>{{ name }}</div>{% endfor %}
</div>
<main>
{% if devices %}
<section class="wide"><h2>Devices</h2>
<p class="note">Each device says which model it holds. Its scores are on its own test samples.</p>
{{ table(devices) }}
</section>
{% endif %}
{% if left_out %}
<section class="wide"><h2>Left out of the model</h2>
{% for line in left_out %}<p>{{ line }}</p>{% endfor %}
</section>
{% endif %}
{% if versions %}
<section class="wide"><h2>Versions</h2>
<p class="note">A version's own scores are on the data of its day.</p>
{{ table(versions) }}
</section>
{% endif %}
</main>
"""


class StatusPage:
    """It is written when it would read differently, which its clock makes once a minute."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._looked, self._last = folder, -math.inf, b""

    def update(self) -> None:
        if time.monotonic() - self._looked < LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        try:
            if (page := render_status(gather_status(self.folder))) != self._last:
                write_atomically(self.folder / PAGE, page)
                self._last = page
        except (FedweaveError, OSError) as error:
            log.warning("%s is not up to date: %s", self.folder / PAGE, error)
            self._looked += RELOAD_SECONDS


def render_status(status: Status) -> bytes:
    devices = sorted(status.devices, key=lambda device: device.up_to_date and not device.problem)
    cells = without_empty_columns([device_cells(device, status) for device in devices])
    return render_page(
        f"Fleet at {status.server}",
        _BODY,
        reload_seconds=RELOAD_SECONDS,
        time=f"{status.time.astimezone():%Y-%m-%d %H:%M %Z}",
        news=status.news,
        alerts=alerts(status),
        tiles=_tiles(status),
        left_out=status.left_out,
        devices=[
            {"cells": own, "marked": d.problem or (status.current and not d.up_to_date)}
            for d, own in zip(devices, cells, strict=True)
        ],
        versions=[
            {
                "cells": version_cells(version, status.current),
                "notes": version_notes(version),
                "marked": version.held_back,
            }
            for version in reversed(status.versions)
        ],
    )


def _tiles(status: Status) -> list[tuple[str, str]]:
    count, tiles = len(status.devices), []
    if version := status.current_version:
        tiles += [
            (f"current version\nmade {age(version.time, status.time)}", str(version.number)),
            ("macro-F1", score(version.macro_f1, version.test_samples) or "n/a"),
            ("devices hold it", f"{sum(d.up_to_date for d in status.devices)} of {count}"),
        ]
    online = sum(device.connection == "online" for device in status.devices)
    return [
        *tiles,
        ("devices online", f"{online} of {count}"),
        ("days left on the certificate", str(max(status.certificate_days, 0))),
    ]
