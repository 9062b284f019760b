"""`fedweave adapt`: a personal model for a new person, made as a device makes its own."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from client_app.data.arrays import align
from client_app.personal.choice import choose_personal
from client_app.personal.folds import has_groups_to_spare
from fedweave.labelled import LabelledSamples, read_labelled
from fedweave.prediction import Model, load
from fedweave_core.errors import DataError, RunError, suggest
from fedweave_core.features import LabelledFeatures
from fedweave_core.metrics import Score, score, tally
from fedweave_core.paths import write_atomically
from fedweave_core.readers.sources.opening import Source
from fedweave_core.score_text import counted
from fedweave_core.stored.personal_file import write_personal
from fedweave_core.stored.run_layout import MODEL_FILE, PERSONAL_FILE


@dataclass(frozen=True)
class Adaptation:
    """A personal model, and its cross-validated scores on the samples that it was made from."""

    model: Model
    share: float  # how personal it is, from 0 to 1
    before: Score
    after: Score
    by_groups: bool  # whether validation held out whole groups or recordings, and not blocks
    unchanged_classes: list[str]  # too rare in the samples, and predicted as before
    unseen_modalities: list[str]  # a sample with any of them is predicted as before

    def __str__(self) -> str:
        held_out = "whole groups or recordings" if self.by_groups else "blocks of each class"
        samples = counted(round(self.before.samples), "samples")
        lines = [
            f"The model is {self.share:.0%} personal."
            if self.share
            else "The model stays the shared one: these samples show no clear gain.",
            f"Cross-validated on {samples}, holding out {held_out}:",
            f"  accuracy  {self.before.accuracy:.3f} before, {self.after.accuracy:.3f} after",
            f"  macro-F1  {self.before.macro_f1:.3f} before, {self.after.macro_f1:.3f} after",
        ]
        if self.share and not self.by_groups:
            lines.append("Blocks of one recording are alike, so expect less on a new recording.")
        if self.share and self.unchanged_classes:
            count = len(self.unchanged_classes)
            lines.append(f"Classes with too few samples, and predicted as before: {count}.")
        if self.share and self.unseen_modalities:
            lines.append(
                f"A sample that has {' or '.join(self.unseen_modalities)} gets the shared model's "
                "answer, since these samples have none."
            )
        return "\n".join(lines)


def adapt(model: Model | Path | str, samples: Source, out: Path | str | None = None) -> Adaptation:
    """Adapt the shared model to labelled samples. Rows whose `split` is `test` are not used.

    `out` is a folder for the shared model and the personal one, which `load` then opens.
    """
    folder = None if out is None else _free_folder(Path(out).expanduser())
    model = model if isinstance(model, Model) else load(model)
    shared, spec = Model(model.stored, model.models_dir), model.stored.spec
    labelled = read_labelled(samples, spec, splits=("train", "val"), models_dir=model.models_dir)
    _check_labels(labelled, spec.classes)
    unused = np.zeros(len(labelled.labels), int)
    own = align(
        LabelledFeatures(labelled.features, labelled.labels, unused, unused, labelled.groups),
        spec,
        completed_trust=1,
    )
    if not len(own.labels):
        raise DataError(f"No row has anything usable in {', '.join(spec.modalities)}.")

    logits = shared.logits(own.raw, own.present)
    choice = choose_personal(own, spec, logits, familiar=model.stored.familiar)
    if folder:
        write_personal(folder, choice.personal, model.stored)
        write_atomically(folder / MODEL_FILE, model.stored.to_file())
    before, after = (
        score(tally(choice.labels, predictions, len(spec.classes)))
        for predictions in (choice.before, choice.after)
    )
    return Adaptation(
        Model(model.stored, model.models_dir, personal=choice.personal, declines=model.declines),
        choice.personal.share,
        before,
        after,
        has_groups_to_spare(own.labels, own.groups),
        np.array(spec.classes)[~choice.personal.own.counts.any(0)].tolist(),
        np.array(spec.modalities)[~own.present.any(0)].tolist(),
    )


def _free_folder(folder: Path) -> Path:
    for path in (folder / MODEL_FILE, folder / PERSONAL_FILE):
        if path.exists():
            raise RunError(f"{path} exists already. Give `--out` a new folder.")
    if folder.exists() and not folder.is_dir():
        raise RunError(f"{folder} is a file. Give `--out` a new folder.")
    return folder


def _check_labels(labelled: LabelledSamples, classes: list[str]) -> None:
    if len(strangers := np.flatnonzero(~np.isin(labelled.labels, classes))):
        label, row = str(labelled.labels[strangers[0]]), int(labelled.rows[strangers[0]])
        raise DataError(
            f"{labelled.sheet.where(row)}: the model has no class '{label}'. "
            f"{suggest(label, classes)} Adapting adds no classes: correct or remove such rows, "
            "or train a model with them."
        )
