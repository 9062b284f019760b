"""Gather pairs of text and image, and fit the feature-diffusion backend on them."""

import hashlib
from pathlib import Path

import numpy as np

from client_app.data.extraction import extract_features
from client_app.data.feature_cache import content_keys
from completion_service.backend import FITTED_FILE, named_extractor
from fedweave_core.errors import DataError, SettingsError, needs_extra
from fedweave_core.modality import Modality
from fedweave_core.paths import cache_dir
from fedweave_core.progress import log
from fedweave_core.readers import read_samples, read_unlabelled
from fedweave_core.samples import Cell, MediaFile, SampleTable
from fedweave_core.settings import Settings
from fedweave_core.simulation.hold_out import held_out_rows


def experiment_modalities(settings: Settings) -> dict[str, Modality]:
    """The modalities of an experiment. A manifest itself need not be on this machine."""
    return read_samples(settings).modalities if settings.dataset else settings.modalities


def read_pairs(settings: Settings) -> SampleTable:
    """The pairs that `completion.pairs` or `hold-out` names: the text column, then the image.

    A pair whose image is also in the experiment's own data is left out, or completion would
    hand back hidden training images and teach the model its test images.
    """
    options = settings.completion
    at_hand = settings.dataset or options.hold_out or (settings.data and settings.data.exists())
    table = read_samples(settings) if at_hand else None
    modalities = _text_and_image(settings, table.modalities if table else settings.modalities)
    _, image = modalities

    held = held_out_rows(table, options.hold_out) if table and options.hold_out else []
    if options.pairs:
        source = read_unlabelled(options.pairs, modalities)
        rows = list(range(len(source)))
        for name, modality in modalities.items():
            if all(cell is None for cell in source.cells[name]):
                column = modality.column or name
                raise DataError(f"{options.pairs} needs a filled column '{column}' too.")
    elif table and held:
        source, rows = table, held
    else:
        raise SettingsError("Name the pairs to fit on: --pairs PAIRS.csv or --prompts PROMPTS.txt.")

    if table:
        own = np.delete(np.arange(len(table)), held)
        taken = set(content_keys([table.cells[image][row] for row in own]))
        keys = content_keys([source.cells[image][row] for row in rows])
        clean = [row for row, key in zip(rows, keys, strict=True) if not key or key not in taken]
        if shared := len(rows) - len(clean):
            log.info("Left out %d pairs whose image is in the federation's own data.", shared)
        rows = clean
    return _table(modalities, [[source.cells[name][row] for row in rows] for name in modalities])


def draw_pairs(settings: Settings, prompts: Path, pipeline: str | None, copies: int) -> SampleTable:
    """Pairs that Stable Diffusion draws for the lines of `prompts`. Pictures stay in the cache."""
    modalities = _text_and_image(settings, experiment_modalities(settings))
    try:
        lines = [line.strip() for line in prompts.read_text("utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise DataError(f"{prompts} is not UTF-8 text. Save it so, a prompt a line.") from None
    with needs_extra("completion"):
        from completion_service.fitting import MIN_PAIRS
        from completion_service.stable_diffusion import Painter
    texts = [line for line in dict.fromkeys(lines) if line]
    if len(texts) * copies < MIN_PAIRS:
        raise DataError(
            f"{prompts} gives {len(texts) * copies} pairs, and fitting needs {MIN_PAIRS}. "
            "Add prompts, or raise --copies."
        )
    drawn = Painter.load(pipeline).draw_files(texts, copies, _folder() / "pictures")
    return _table(modalities, [[text for text, _ in drawn], [MediaFile(path) for _, path in drawn]])


def fit(pairs: SampleTable, folder: Path | None = None) -> Path:
    """Fit a model into `folder`. With none, reuse or make one in the cache."""
    with needs_extra("completion"):
        from completion_service.feature_diffusion import FORMAT_VERSION, FeatureDiffusion
        from completion_service.fitting import fit_generator

    features = extract_features(pairs)
    whole = np.logical_and(*features.present.values())
    text, image = (values[whole] for values in features.values.values())
    extractors = [named_extractor(m, features.fingerprints[n]) for n, m in pairs.modalities.items()]
    if folder is None:
        digest = hashlib.sha256(f"{FORMAT_VERSION} {text.shape} {features.fingerprints}".encode())
        digest.update(text)
        digest.update(image)
        folder = _folder() / digest.hexdigest()[:16]
        if (folder / FITTED_FILE).exists():
            return folder
    FeatureDiffusion(fit_generator(text, image), extractors[0], extractors[1]).save(folder)
    return folder


def _text_and_image(settings: Settings, modalities: dict[str, Modality]) -> dict[str, Modality]:
    names = [settings.completion.modality(role, modalities) for role in ("text", "image")]
    if names[0] == names[1]:
        raise SettingsError("`completion.text` and `completion.image` must name two modalities.")
    return {name: modalities[name] for name in names}


def _table(modalities: dict[str, Modality], columns: list[list[Cell]]) -> SampleTable:
    count = len(columns[0])
    cells = dict(zip(modalities, columns, strict=True))
    return SampleTable(modalities, cells, [""] * count, ["train"] * count)


def _folder() -> Path:
    return cache_dir() / "completion-v1"
