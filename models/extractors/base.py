"""What every extractor has in common."""

import hashlib
import inspect
import json
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.modality import Modality
from fedweave_core.readers.names import heading_key
from fedweave_core.samples import Cell, Unreadable
from fedweave_core.schema import Schema
from models.extractors import weights

# The features of a readable cell that holds nothing of its modality, such as a silent film's sound.
ABSENT = np.zeros(0, np.float32)


class Extractor:
    """A fixed function from cells to vectors. Override `features`, or `extract` to batch."""

    Options: ClassVar[type[Schema]] = Schema
    version: ClassVar[int] = 1  # raise it whenever the same cell would give other features
    takes_model: ClassVar[bool] = False
    batch_size = 64  # cells per call of `extract`, and so the most that an interruption loses

    def __init__(self, modality: Modality, *, models_dir: Path | None = None) -> None:
        self.modality = modality
        self.models_dir = models_dir
        self.options: Any = self.Options.parse(
            modality.options, f"The options of the {modality.kind} extractor"
        )
        if modality.model and not self.takes_model and self._is_built_in:
            raise SettingsError(
                f"The {modality.kind} extractor '{type(self).__name__.lower()}' has no weights, "
                f"so it cannot use `model: {modality.model}`. Name an `extractor` that does."
            )

    @cached_property
    def fingerprint(self) -> str:
        """Names the function computed: equal on every machine that would give these features."""
        facts = [self.modality.kind, self.version, self.options.plain(), self.identity()]
        if self.modality.kind == "signal":
            facts += [self.modality.rate, self.modality.channels]
        if self.modality.columns:
            facts.append(list(map(heading_key, self.modality.columns)))
        if not self._is_built_in:  # editing a plug-in must not bring back its old features
            facts.append(_source_code(type(self)))  # type: ignore[arg-type]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
        return f"{type(self).__name__.lower()}-{digest[:16]}"

    def identity(self) -> Any:
        """What decides the features besides the code and the options, as JSON values."""
        if not self.modality.model or not weights.is_there(path := Path(self.modality.model)):
            return self.modality.model
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        return [weights.remembered(weights.file_digest, file) for file in files if file.is_file()]

    def features(self, cell: Any) -> np.ndarray:
        """The vector of one cell, or ABSENT. Raises DataError if the cell cannot be read."""
        raise NotImplementedError(f"{type(self).__name__} must define `features` or `extract`.")

    def extract(self, cells: Sequence[Cell]) -> list[np.ndarray | Unreadable]:
        """A vector, ABSENT or Unreadable for each cell. None depends on the other cells."""
        return [self.attempt(cell) for cell in cells]

    def attempt(self, cell: Cell) -> np.ndarray | Unreadable:
        """`features`, with a bad cell as a value instead of an error."""
        if cell is None:
            return ABSENT
        if isinstance(cell, Unreadable):
            return cell
        try:
            return self.features(cell)
        except DataError as error:
            return Unreadable(str(error))

    def save_weights(self, models_dir: Path) -> None:
        """Copy the model, if there is one, to where `models_dir` makes this extractor look."""

    @property
    def _is_built_in(self) -> bool:
        return type(self).__module__.startswith(f"{__package__}.")


@cache  # Python keeps running the code that it first imported, whatever the file says later
def _source_code(plugin: type) -> str:
    try:
        return Path(inspect.getfile(plugin)).read_text(encoding="utf-8")
    except (OSError, TypeError):
        raise SettingsError(
            f"Define the extractor {plugin.__name__} in a .py file, so that edits can be noticed."
        ) from None
