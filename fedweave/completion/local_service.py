"""A completion service that lives as long as one simulated run."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedweave_core.errors import SettingsError
from fedweave_core.progress import log
from fedweave_core.settings import Settings


@contextmanager
def local_service(settings: Settings) -> Iterator[Settings]:
    """Yield settings that point at a loopback service, if they ask for one.

    It runs in threads of this process, so it cannot outlive the run. `service` counts only where
    no pairs or model are named, because a run's saved settings hold an address that is gone.
    """
    options = settings.completion
    fits = bool(options.pairs or options.hold_out) and not options.model
    if options.method == "mask" or (options.service and not (fits or options.model)):
        yield settings
        return

    from completion_service.backend import DEFAULT_PIPELINE
    from completion_service.loading import load_backend
    from completion_service.server import Endpoint, serving
    from fedweave.completion.pairs import experiment_modalities, fit, read_pairs

    if fits:
        backend = load_backend("feature-diffusion", str(fit(read_pairs(settings))))
    elif options.model or options.method == "diffusion":
        modalities = experiment_modalities(settings)
        options.modality("text", modalities)  # refuse now, not after a long download
        image = modalities[options.modality("image", modalities)]
        options = options.model_copy(update={"model": options.model or DEFAULT_PIPELINE})
        backend = load_backend(None, options.model, image)
    else:
        raise SettingsError(
            f"The {options.method} fill is fitted on pairs. Set `completion.pairs` to a CSV of "
            "them, or `completion.hold-out` to a share of the training data."
        )
    with serving(backend, Endpoint("127.0.0.1:0")) as address:
        log.info("The completion service runs on %s until this run ends.", address)
        pointed = options.model_copy(update={"service": address})
        yield settings.model_copy(update={"completion": pointed})
