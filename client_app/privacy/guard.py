"""All that a node holds back under differential privacy, whatever the server asks for."""

import hashlib
from typing import Any

from client_app.hosting import node_hosting
from fedweave_core.errors import SettingsError
from fedweave_core.modality import set_members
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.declaration import Declaration, Device
from fedweave_core.protocol.messages.base import Request
from fedweave_core.protocol.messages.deliver import Deliver
from fedweave_core.protocol.messages.greet import Greet
from fedweave_core.protocol.messages.inquire import Inquire
from fedweave_core.protocol.messages.noisy import NoisySum
from fedweave_core.protocol.messages.personalise import Personalise
from fedweave_core.protocol.messages.unmask import Unmask
from fedweave_core.protocol.privacy.rules import check_private
from fedweave_core.settings import Settings

_HARMLESS = (Greet, NoisySum, Unmask, Personalise, Inquire, Deliver)


def check_run(settings: Settings, config: NodeConfig) -> None:
    """Raises SettingsError, before any data is read."""
    if settings.is_private:
        check_private(settings, real=node_hosting(config).private)
    if config.privacy_limit is not None and not (
        settings.is_private and settings.privacy_unit == config.privacy_unit
    ):
        raise SettingsError(
            "Its node.toml has a `privacy-limit`, so it joins only runs with `privacy-epsilon` "
            f"and `privacy-unit: {config.privacy_unit}`."
        )


def check_request(request: Request[Any], config: NodeConfig, settings: Settings | None) -> None:
    """`settings` are None between runs."""
    guarded = config.privacy_limit is not None or (settings and settings.hides_counts)
    if guarded and not isinstance(request, _HARMLESS):
        raise SettingsError(
            "Under differential privacy, it tells nothing of its data without noise."
        )
    if isinstance(request, NoisySum) and not (settings and settings.is_private):
        raise SettingsError("A noisy sum needs `privacy-epsilon`.")


def without_counts(declaration: Declaration) -> Declaration:
    """Only what counts as public: the devices, and the sensors that each has."""
    devices = [
        Device(name=own.name, modalities=_sensors_of(own, declaration), samples=1)
        for own in declaration.devices
    ]
    return Declaration(
        name=declaration.name,
        shares=declaration.shares,
        revision=hashlib.sha256(repr((declaration.sensors, devices)).encode()).hexdigest()[:16],
        sensors=declaration.sensors,
        order=declaration.order,
        devices=devices,
        common_test=declaration.common_test,
        dealt=declaration.dealt,
    )


def _sensors_of(device: Device, declaration: Declaration) -> list[str]:
    held = {name for sets in device.rows.values() for own in sets for name in set_members(own)}
    return [name for name in declaration.sensors if name in held]
