"""Notice a user's module that hides one of our top-level packages, which have common names."""

from importlib.util import find_spec
from pathlib import Path

from fedweave_core.errors import FedweaveError

# Not `deploy`, whose templates are read by their path.
PACKAGES = ("client_app", "completion_service", "models", "server_app", "strategies")


def refuse_shadowing() -> None:
    """Raise if one of these names leads to someone else's code. That code is not run."""
    for name in PACKAGES:
        spec = find_spec(name)  # of the imported module, if there is one
        if spec is None or spec.origin is None:
            continue
        found = Path(spec.origin)
        if spec.submodule_search_locations:
            found = found.parent
            # True of every copy of ours: in a checkout, in a wheel and in Flower's app bundle.
            if (found.parent / "fedweave_core").is_dir():
                continue
        raise FedweaveError(
            f"{found} hides fedweave's own package '{name}'. "
            f"Rename it, say to my_{found.name}, and start Python again."
        )
