"""A finished run's model and summary: store them, and tell whether they are still whole."""

import hashlib
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from fedweave_core.errors import RunError
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log
from fedweave_core.stored.model_file import DamagedFileError, StoredModel, file_hash, read_stored
from fedweave_core.stored.run_layout import FINISHED, MODEL_FILE, SUMMARY
from server_app.report import write_report
from server_app.run_folder import RunFolder

_ALWAYS_IN_A_SUMMARY = {"rounds", "best_round", "simulated", "accuracy", "macro_f1"}


class _Finished(BaseModel):
    """The SHA-256 of the two files, as they were written."""

    rounds: int
    model: str
    summary: str


def whole_summary(folder: RunFolder) -> dict[str, Any] | None:
    """None unless the model and the summary are both there and whole.

    Raises RunError if one is damaged and there is no checkpoint to make it from.
    """
    try:
        if (folder.path / MODEL_FILE).exists():
            read_stored(folder.path / MODEL_FILE)
        summary = _checked_summary(folder)
    except DamagedFileError as error:
        if not (folder.checkpoints.paths() or any(folder.checkpoints.folder.glob("noisy-*"))):
            raise RunError(
                f"{error}, and the run has no checkpoint to make it from. Restore it from a "
                "backup, or delete it to train again from round 1."
            ) from error
        log.warning("%s. It is made again from the checkpoints.", error)
        return None
    return summary if (folder.path / MODEL_FILE).exists() else None


def store_results(stored: StoredModel, summary: dict[str, Any], folder: RunFolder) -> None:
    """Write the model, the summary and the report."""
    model = stored.to_file()
    digest, earlier = hashlib.sha256(model).hexdigest(), _finished(folder)
    is_mending = earlier and earlier.rounds == summary["rounds"]
    if earlier and is_mending and earlier.model != digest and (folder.path / MODEL_FILE).exists():
        raise RunError(
            f"The checkpoints in {folder.path} now give another model than the run ended with. "
            f"Restore {MODEL_FILE} and {SUMMARY} from a backup, or delete {MODEL_FILE} and resume "
            "to take the other model."
        )
    (folder.path / FINISHED).unlink(missing_ok=True)
    write_atomically(folder.path / MODEL_FILE, model)
    folder.write_json(SUMMARY, summary)
    written = _Finished(
        rounds=summary["rounds"], model=digest, summary=file_hash(folder.path / SUMMARY)
    )
    folder.write_json(FINISHED, written.model_dump())
    write_report(folder.path)


def _checked_summary(folder: RunFolder) -> dict[str, Any] | None:
    path, finished = folder.path / SUMMARY, _finished(folder)
    if not path.exists():
        return None
    summary = folder.read_json(SUMMARY)
    is_summary = isinstance(summary, dict) and summary.keys() >= _ALWAYS_IN_A_SUMMARY
    if not is_summary or (finished and finished.summary != file_hash(path)):
        raise DamagedFileError(f"{path} is damaged: it is not what the run wrote")
    return summary


def _finished(folder: RunFolder) -> _Finished | None:
    with suppress(OSError, ValueError):
        return _Finished.model_validate_json((folder.path / FINISHED).read_bytes())
    return None
