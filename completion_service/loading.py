"""The choice between the two backends. Only the chosen one is imported."""

from pathlib import Path

from completion_service.backend import FITTED_FILE, Backend
from fedweave_core.errors import SettingsError, needs_extra, suggest
from fedweave_core.modality import Modality

BACKENDS = ("feature-diffusion", "stable-diffusion")


def load_backend(
    backend: str | None,
    model: str | None,
    image: Modality | None = None,
    *,
    steps: int | None = None,
) -> Backend:
    """Load `model`. With no `backend`, a fitted folder is told from a pipeline by its files.

    `image` picks the extractor that Stable Diffusion's pictures pass through.
    """
    if backend is None:
        backend = BACKENDS[0] if model and (Path(model) / FITTED_FILE).exists() else BACKENDS[1]
    if backend not in BACKENDS:
        raise SettingsError(f"Unknown backend '{backend}'. {suggest(backend, BACKENDS)}")
    if backend == "stable-diffusion":
        with needs_extra("completion"):
            from completion_service.stable_diffusion import Painter, StableDiffusion
        return StableDiffusion(Painter.load(model, steps=steps), image or Modality(kind="image"))
    if model is None:
        raise SettingsError(
            "feature-diffusion needs --model FOLDER. Make one with `fedweave completion fit`."
        )
    with needs_extra("completion"):
        from completion_service.feature_diffusion import FeatureDiffusion
    return FeatureDiffusion.load(Path(model), steps=steps)
