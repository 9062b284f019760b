"""The strategy that the settings name."""

from collections.abc import Mapping
from typing import Any

from flwr.serverapp.strategy import FedProx, Strategy

from fedweave_core.settings import Settings
from server_app.nodes.fleet import Fleet
from strategies import MSA, AutoFedStyle, FedCor, FedMAC, FedRS, ResumableFedAvgM

DEFAULT_PARTICIPATION = 0.1
MIN_DEFAULT_COHORT = 10


def cohort_size(settings: Settings, devices: int) -> int:
    if settings.participation:
        return min(devices, max(1, int(settings.participation * devices + 1e-9)))
    return min(devices, max(MIN_DEFAULT_COHORT, int(DEFAULT_PARTICIPATION * devices + 1e-9)))


def make_strategy(fleet: Fleet, layout: Mapping[str, slice]) -> Strategy:
    """Our loop draws the cohort, so each strategy takes all the nodes that it is shown."""
    settings = fleet.settings
    everyone: dict[str, Any] = {"min_train_nodes": 0, "min_available_nodes": 0}
    stepped = {**everyone, "server_learning_rate": settings.server_learning_rate}
    adaptive = {
        **stepped,
        "history_weight": settings.history_weight,
        "history_rounds": settings.history_rounds,
        "agreement_floor": settings.agreement_floor,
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
            cohort = cohort_size(settings, len(fleet.available))
            return FedCor(cohort=cohort, seed=settings.seed, **stepped)
