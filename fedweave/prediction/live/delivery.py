"""Notice that a model's folder holds a new one."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR
from typing import TYPE_CHECKING

from fedweave_core.errors import FedweaveError
from fedweave_core.progress import log
from fedweave_core.stored.model_file import file_hash
from fedweave_core.stored.run_layout import MODEL_FILE, PERSONAL_FILE

if TYPE_CHECKING:
    from fedweave.prediction import Model

LOOK_SECONDS = 1.0


class Delivery:
    """`check` raises for a model that is of no use. The one before then stays."""

    def __init__(
        self, model: "Model", clock: Callable[[], float], check: Callable[["Model"], object]
    ) -> None:
        self.model, self._clock, self._check = model, clock, check
        self._looked, self._stamp = clock(), model.stamp
        self.sha256 = _hash_of(model.source)

    def has_new_model(self) -> bool:
        if not self.model.source or self._clock() - self._looked < LOOK_SECONDS:
            return False
        self._looked = self._clock()
        if (stamp := stamp_of(self.model.source)) == self._stamp:
            return False
        self._stamp = stamp
        try:
            model = self.model.reloaded()
            self._check(model)
        except (FedweaveError, OSError) as error:
            log.warning("Going on with the model %.12s: %s", self.sha256, error)
            return False
        self.model, self.sha256 = model, _hash_of(model.source)
        log.info("Now using the model %.12s%s.", self.sha256, ", personal" * bool(model.personal))
        return True


def _hash_of(source: Path | None) -> str:
    return file_hash(source if source.is_file() else source / MODEL_FILE) if source else ""


def stamp_of(source: Path) -> list[object]:
    """Changes when the model or the personal one beside it does."""
    stamps: list[object] = []
    for path in (source, source / MODEL_FILE, source / PERSONAL_FILE):
        with suppress(OSError):
            if not S_ISDIR((status := path.stat()).st_mode):
                stamps.append((status.st_ino, status.st_mtime_ns, status.st_size))
    return stamps
