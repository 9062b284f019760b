"""The strategy that the settings name, and how a round's totals reach it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedProx, Strategy

from fedweave_core.protocol.policy import Policy
from fedweave_core.settings import Settings
from server_app.nodes.fleet import Fleet
from server_app.teams import Pooling
from strategies import MSA, AutoFedStyle, FedCor, FedMAC, FedRS, ResumableFedAvgM
from strategies.records import SAMPLES, WEIGHTS
from strategies.totals import Total

DEFAULT_PARTICIPATION = 0.1
MIN_DEFAULT_COHORT = 10
EQUALISED_STEP = 0.04  # for a network that must catch up with the start by itself


def cohort_size(settings: Settings, devices: int) -> int:
    if settings.participation:
        least = 2 if Policy.of(settings).hides_devices else 1
        return min(devices, max(least, int(settings.participation * devices + 1e-9)))
    return min(devices, max(MIN_DEFAULT_COHORT, int(DEFAULT_PARTICIPATION * devices + 1e-9)))


def pooling_for(settings: Settings) -> Pooling:
    if settings.privacy_epsilon:
        return Pooling(by_samples=False, whole=True)
    if Policy.of(settings).single_updates:
        return Pooling(singly=True, whole=True)
    if settings.strategy not in ("fedmac", "msa"):
        return Pooling(owners_only=settings.masking)
    msa, damps = settings.strategy == "msa", settings.agreement_floor < 1
    return Pooling(by_samples=msa, by_set=msa, owners_only=True, squares=damps)


def averaged(model: np.ndarray, totals: Sequence[Total]) -> list[Message]:
    """One reply for the whole cohort, by samples. A device leaves a sensor that it lacks alone."""
    samples = sum({d: count for total in totals for d, count in total.samples.items()}.values())
    mean = model.copy()
    for total in totals:
        share = sum(total.samples.values()) / samples
        mean[total.where] += share * (total.mean - model[total.where])
    return [as_reply(mean, samples)]


def as_reply(weights: np.ndarray, samples: float, device: int = 0) -> Message:
    """What a client of an ordinary Flower app would have sent."""
    arrays, metrics = ArrayRecord({WEIGHTS: Array(weights)}), MetricRecord({SAMPLES: samples})
    request = Message(RecordDict(), device, MessageType.TRAIN)
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=request)


def make_strategy(fleet: Fleet, layout: Mapping[str, slice], *, alone: bool) -> Strategy:
    """Our loop draws the cohort, so each strategy takes all the nodes that it is shown."""
    settings = fleet.settings
    everyone: dict[str, Any] = {"min_train_nodes": 0, "min_available_nodes": 0}
    stepped = {**everyone, "server_learning_rate": settings.server_learning_rate}
    adaptive = {
        **stepped,
        "history_weight": settings.history_weight,
        "history_rounds": settings.history_rounds,
        "agreement_floor": settings.agreement_floor,
        "equalised_step": EQUALISED_STEP if alone else None,
        "layout": layout,
        "modalities_of": None if settings.privacy_epsilon else fleet.modalities_of,
    }
    match settings.strategy:
        case "fedmac":
            return FedMAC(**adaptive)
        case "msa":
            return MSA(temperature=settings.msa_temperature, models=settings.msa_models, **adaptive)
        case "fedavg":
            return ResumableFedAvgM(**stepped)
        case "fedopt":
            return ResumableFedAvgM(server_momentum=settings.server_momentum, **stepped)
        case "fedprox":
            return FedProx(proximal_mu=settings.proximal_mu, **everyone)
        case "fedrs":
            return FedRS(factor=settings.fedrs_factor, **stepped)
        case "autofed":
            return AutoFedStyle(**stepped)
        case "fedcor":
            cohort = cohort_size(settings, len(fleet.trainers))
            return FedCor(cohort=cohort, seed=settings.seed, **stepped)
