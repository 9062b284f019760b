"""A page with a few samples of each class, as they were read."""

import base64
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from markupsafe import Markup

from fedweave_core.errors import DataError, SettingsError, needs_extra
from fedweave_core.modality import Modality
from fedweave_core.paths import write_atomically
from fedweave_core.samples import Cell, MediaFile, SampleTable, Unreadable
from models.extractors.framing import Framing
from server_app.report.charts import COLOURS, legend, traces
from server_app.report.page import render_page

SAMPLES_A_CLASS = 4
MOST_CLASSES = 100
_CHARACTERS = 300
_THUMBNAIL = Framing(128, 128, mean=(0, 0, 0), std=(1, 1, 1))

_BODY = """
<p class="note">Up to {{ count }} samples of {{ classes | length }} of {{ total }} classes.
Each signal has one scale throughout.</p>
{% for name, key in legends.items() %}<div class="legend">{{ name }}: {{ key }}</div>{% endfor %}
<main>
{% for label, modalities in classes.items() %}
<section class="wide"><h2>{{ label }}</h2>
<table style="table-layout: fixed">
{% for name, drawings in modalities.items() %}
<tr><th class="text" style="width: 90px">{{ name }}</th>
{% for drawing in drawings %}<td class="text">{{ drawing }}</td>{% endfor %}
{% for _ in range(count - drawings | length) %}<td></td>{% endfor %}</tr>
{% endfor %}
</table></section>
{% endfor %}
</main>
"""


def write_picture(table: SampleTable, path: Path) -> None:
    """One HTML file that needs no other."""
    by_class = defaultdict(list)
    for row, label in enumerate(table.labels):
        by_class[label].append(row)
    chosen = {label: _spread(by_class[label]) for label in sorted(by_class)[:MOST_CLASSES]}
    classes: dict[str, dict[str, list[str]]] = {label: {} for label in chosen}
    for name, modality in table.modalities.items():
        cells = table.cells[name]
        scale = _scale([cells[row] for rows in chosen.values() for row in rows])
        for label, rows in chosen.items():
            classes[label][name] = [_draw(name, modality, cells[row], scale) for row in rows]
    legends = {n: legend(m.channels) for n, m in table.modalities.items() if m.channels}
    page = render_page(
        "Samples",
        _BODY,
        classes=classes,
        legends=legends,
        count=SAMPLES_A_CLASS,
        total=len(by_class),
    )
    try:
        write_atomically(path, page)
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}.") from error


def _spread(rows: list[int]) -> list[int]:
    count = min(SAMPLES_A_CLASS, len(rows))
    return [rows[(2 * n + 1) * len(rows) // (2 * count)] for n in range(count)]


def _scale(cells: list[Cell]) -> tuple[float, float]:
    shown = [_lines(cell) for cell in cells if isinstance(cell, np.ndarray)]
    values = np.concatenate([own[np.isfinite(own)] for own in shown] or [[]])
    return (float(values.min()), float(values.max())) if len(values) else (0, 1)


def _lines(cell: np.ndarray) -> np.ndarray:
    return cell.reshape(len(cell), -1).T[: len(COLOURS)] if cell.size else np.zeros((1, 1))


def _draw(name: str, modality: Modality, cell: Cell, scale: tuple[float, float]) -> str:
    """Markup, or plain text that the page escapes."""
    if isinstance(cell, str):
        return cell[:_CHARACTERS] + "…" * (len(cell) > _CHARACTERS)
    if isinstance(cell, np.ndarray):
        unit = "numbers" if modality.kind == "vector" else "steps"
        length = f"{len(cell) / modality.rate:.4g} s" if modality.rate else f"{len(cell)} {unit}"
        return traces(name, _lines(cell), scale, length)
    if isinstance(cell, MediaFile):
        try:
            return _sound(name, cell) if modality.kind == "audio" else _thumbnail(modality, cell)
        except DataError as error:
            return str(error)
    return cell.reason if isinstance(cell, Unreadable) else "missing"


def _sound(name: str, media: MediaFile, rate: int = 8000) -> str:
    with needs_extra("audio"):
        from models.extractors.streams import read_sound

        sound = read_sound(media, rate)
    if not sound.size:
        return "missing"
    peak = float(np.abs(sound).max()) or 1
    return traces(name, sound[None], (-peak, peak), f"{len(sound) / rate:.3g} s")


def _thumbnail(modality: Modality, media: MediaFile) -> str:
    with needs_extra(modality.kind):
        from PIL import Image

        from models.extractors.pictures import prepare, read_picture

        if modality.kind == "video":
            from models.extractors.streams import read_frames

            planes = prepare(next(read_frames(media, 1)), _THUMBNAIL)
        else:
            planes = read_picture(media, _THUMBNAIL)
    file = io.BytesIO()
    Image.fromarray((planes.transpose(1, 2, 0) * 255).round().astype(np.uint8)).save(file, "JPEG")
    content = base64.b64encode(file.getvalue()).decode()
    return Markup('<img alt="{0}" title="{0}" src="data:image/jpeg;base64,{1}">').format(
        media.path.name, content
    )
