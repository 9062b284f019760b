"""The models on a device. Whenever it stops, the folder holds a whole one."""

from collections.abc import Callable, Collection

from client_app.state.folder import state_folder
from fedweave_core.errors import RunError
from fedweave_core.node_config import NodeConfig
from fedweave_core.paths import write_atomically
from fedweave_core.stored.model_file import StoredModel, file_hash
from fedweave_core.stored.personal_file import Personal, is_made_from, write_personal
from fedweave_core.stored.run_layout import MODEL_FILE, PERSONAL_FILE


class Shelf:
    """`model/` is what users load. What is not in use yet waits in `next/`."""

    def __init__(self, config: NodeConfig) -> None:
        self.folder, self._next = (state_folder(config) / name for name in ("model", "next"))
        self._model, self._previous = (self.folder / f"{p}{MODEL_FILE}" for p in ("", "previous-"))

    @property
    def sha256(self) -> str:
        return file_hash(self._model)

    def model(self) -> StoredModel | None:
        """None if there is none, or a damaged one."""
        try:
            return StoredModel.read(self._model)
        except RunError:
            return None

    def switch(self, content: bytes, check: Callable[[StoredModel], None], replaces: str) -> None:
        """Take a model once it has passed `check`, as read back from this disk.

        The model before stays beside it, unless its hash is `replaces`.
        """
        for folder in (self.folder, self._next):
            folder.mkdir(parents=True, exist_ok=True)
            for leftover in folder.glob(".*.partial"):
                leftover.unlink()
        write_atomically(arrival := self._next / MODEL_FILE, content)
        try:
            check(StoredModel.read(arrival))
            if self.sha256 not in ("", replaces, file_hash(arrival)):
                write_atomically(self._previous, self._model.read_bytes())
            write_atomically(self._model, content)
        finally:
            arrival.unlink()

    def keep_personal(self, personal: Personal, shared: StoredModel) -> None:
        """It comes into use with `shared`, which may yet be held back."""
        write_personal(self._next, personal, shared)
        self.match_personal(wanted=True)

    def match_personal(self, *, wanted: bool) -> bool:
        """Leave only a personal model of the shared one beside it. True if there is one."""
        shared = self.model() if wanted else None
        if shared and is_made_from(self._next, shared):
            (self._next / PERSONAL_FILE).replace(self.folder / PERSONAL_FILE)
        elif not (shared and is_made_from(self.folder, shared)):
            (self.folder / PERSONAL_FILE).unlink(missing_ok=True)
        return (self.folder / PERSONAL_FILE).exists()

    def keep_copies_of(self, hashes: Collection[str]) -> None:
        """Delete any other shared model but the one in use, also where a crash has left it."""
        leftovers = [*self.folder.glob(".*.partial"), *self._next.glob(".*.partial")]
        for path in (self._previous, self._next / MODEL_FILE, *leftovers):
            if file_hash(path) not in hashes:
                path.unlink(missing_ok=True)
