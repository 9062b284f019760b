"""What a fleet trains."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedweave_core.experiment import load_settings, read_yaml
from fedweave_core.protocol.policy import check_deployable
from fedweave_core.schema import setting_name
from fedweave_core.settings import Settings
from server_app.run_folder import changeable


@dataclass(frozen=True)
class Experiment:
    """What the user wrote names it, so an upgrade with other defaults starts no new run."""

    settings: Settings
    name: str
    awaits_everyone: bool

    @classmethod
    def read(cls, path: Path) -> Self:
        settings = load_settings(path)
        check_deployable(settings)
        written = {setting_name(key): value for key, value in read_yaml(path).items()}
        identity = [(key, written[key]) for key in sorted(written.keys() - changeable(settings))]
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
        return cls(settings, f"{path.stem}-{digest}", awaits_everyone="min-nodes" not in written)
