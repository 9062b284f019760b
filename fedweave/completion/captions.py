"""Write a CSV with the columns `image` and `caption` for an experiment's pictures."""

import csv
import io
import os
from collections.abc import Mapping
from pathlib import Path

from fedweave_core.errors import DataError, needs_extra
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log, progress
from fedweave_core.readers import read_samples
from fedweave_core.readers.sources.csv_file import read_csv
from fedweave_core.samples import MediaFile
from fedweave_core.settings import Settings

HEADINGS = ["image", "caption"]

_BATCH = 16


def write_captions(settings: Settings, out: Path, *, model: str, template: str | None) -> None:
    """Caption the pictures that `out` does not caption yet, so an interrupted job goes on."""
    options = {key: value for key, value in settings.dataset_options.items() if key != "captions"}
    pictures = {name: m for name, m in settings.modalities.items() if m.kind == "image"}
    table = read_samples(
        settings.model_copy(update={"dataset_options": options, "modalities": pictures})
    )
    cells = table.cells[settings.completion.modality("image", table.modalities)]
    captions = _read(out)
    labelled = {
        os.path.relpath(str(cell), out.resolve().parent): (cell, label)
        for cell, label in zip(cells, table.labels, strict=True)
        if isinstance(cell, MediaFile)
    }
    todo = [name for name in labelled if not captions.get(name)]
    if kept := len(labelled) - len(todo):
        log.info("Keeping the %d captions that %s already has.", kept, out)

    if template is not None:
        if "{label}" in template:
            log.warning("These captions name the label, so scores with them are label-informed.")
        for name in todo:
            captions[name] = template.replace("{label}", labelled[name][1].replace("_", " "))
        _write(out, captions)
    elif todo:
        with needs_extra("completion"):
            from completion_service.captioner import Captioner
        captioner = Captioner(model)
        with progress("Captioning", len(labelled), kept) as advance:
            for first in range(0, len(todo), _BATCH):
                names = todo[first : first + _BATCH]
                texts = captioner([labelled[name][0] for name in names])
                captions.update(zip(names, texts, strict=True))
                _write(out, captions)
                advance(len(names))


def _read(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    sheet = read_csv(path, HEADINGS)
    if len(sheet.headings) != len(HEADINGS):
        raise DataError(f"{path} exists and is not a file of captions. Choose another --out.")
    return dict(zip(sheet.require("image"), sheet.require("caption"), strict=True))


def _write(path: Path, captions: Mapping[str, str]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([HEADINGS, *captions.items()])
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.getvalue().encode())
