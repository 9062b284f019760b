"""Switch to a model, once it has loaded and predicted on this device."""

import numpy as np

from client_app.data.extraction import extract_features
from client_app.handlers.inquire import inquire
from client_app.state.shelf import Shelf
from fedweave_core.errors import DataError, FedweaveError, RunError, without_data
from fedweave_core.node_config import NodeConfig
from fedweave_core.progress import log
from fedweave_core.protocol.messages.deliver import Deliver
from fedweave_core.protocol.messages.inquire import Holding
from fedweave_core.readers.manifest.unlabelled import samples_for_model
from fedweave_core.readers.sources.opening import open_source
from fedweave_core.readers.sources.wanted import Wanted
from fedweave_core.stored.model_file import StoredModel
from models.classifier import Classifier, side_by_side

TRIAL_SAMPLES = 16


def deliver(request: Deliver, config: NodeConfig) -> Holding:
    shelf, problem = Shelf(config), ""
    try:
        shelf.switch(
            request.model.tobytes(),
            lambda model: _check(model, shelf.model(), config),
            request.replaces,
        )
    except Exception as error:  # a plug-in head or extractor can raise anything
        log.exception("This device keeps its model, as the new one fails here: %s", error)
        problem = without_data(error)[:1000]
    return inquire(request.then, config).model_copy(update={"problem": problem})


def _check(model: StoredModel, held: StoredModel | None, config: NodeConfig) -> None:
    """Where the model in use fails on the device's data too, the fault is the data's."""
    _predict(model, model.start.mean[None], np.ones((1, len(model.spec.sensors)), bool))
    try:
        _predict_own_samples(model, config)
    except (FedweaveError, OSError) as error:
        if held and _works(held, config):
            raise
        log.warning("The new model loads, but cannot be tried on this device's data: %s", error)


def _works(model: StoredModel, config: NodeConfig) -> bool:
    try:
        _predict_own_samples(model, config)
    except (FedweaveError, OSError):
        return False
    return True


def _predict_own_samples(model: StoredModel, config: NodeConfig) -> None:
    """A few of them, in the way of `fedweave predict`."""
    assert config.data
    wanted = Wanted.by_model(model.spec)
    sheet, modalities = open_source(config.data, wanted), wanted.modalities
    some = sheet.select(range(0, len(sheet), len(sheet) // TRIAL_SAMPLES + 1))
    table = samples_for_model(some, modalities)
    rows = range(0, len(table), len(table) // TRIAL_SAMPLES + 1)
    features = extract_features(table, rows, models_dir=config.models_dir, strict=False)
    raw, present = side_by_side(features, model.spec)
    if not present.any():
        raise DataError(f"{config.data} has nothing usable in {', '.join(modalities)}.")
    _predict(model, raw[present.any(1)], present[present.any(1)])


def _predict(model: StoredModel, raw: np.ndarray, present: np.ndarray) -> None:
    classifier = Classifier(model.spec, model.start)
    if not np.isfinite(classifier.logits(model.models, classifier.encode(raw, present))).all():
        raise RunError("Its predictions are not numbers.")
