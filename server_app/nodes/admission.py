"""Turn the nodes' declarations into the model that all of them must fit."""

from collections import Counter
from collections.abc import Sequence

from fedweave_core.errors import DataError
from fedweave_core.progress import log
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.model_spec import ModelSpec, Recordings, Sensor
from fedweave_core.protocol.secure_sum.participant import is_usable_key
from fedweave_core.readers.signals.units import are_alike, meanings
from fedweave_core.settings import Settings
from server_app.nodes.hosting import hosting_of


def agree(declarations: Sequence[Declaration], settings: Settings) -> ModelSpec:
    """All modalities that any node has, and no classes yet. Of extractors, the majority's."""
    declarations = sorted(declarations, key=lambda declaration: declaration.name)
    trainers = [device for node in declarations for device in node.devices if device.samples]
    trainable = {name for device in trainers for name in device.modalities}
    sensors = {}
    for name in dict.fromkeys(name for node in declarations for name in node.order):
        offers = [node.sensors[name] for node in declarations if name in node.sensors]
        if offers and name in trainable:
            usual = Counter(offer.fingerprint for offer in offers).most_common(1)[0][0]
            alike = [offer for offer in offers if offer.fingerprint == usual]
            recordings = [offer.recordings for offer in alike if offer.recordings]
            pooled = Recordings.of_all(recordings) if recordings else None
            means = next((offer.usual for offer in alike if offer.usual), None)
            facts = {"recordings": pooled, "usual": means}
            sensors[name] = _with_usual_units(alike).model_copy(update=facts)
        else:
            log.warning("No training sample has '%s', so the model leaves it out.", name)
    if not sensors:
        raise DataError("No training sample has any modality. Check the paths in the data.")
    return ModelSpec(
        classes=[],
        sensors=sensors,
        head=settings.head,
        width=settings.width,
        tokens=settings.tokens,
        masking=settings.masking,
        label=settings.label,
    )


def _with_usual_units(offers: Sequence[Sensor]) -> Sensor:
    """A device that states no units fits any, so it has no say."""
    stating = [offer for offer in offers if offer.modality.units] or offers
    units = [tuple(map(_meaning, offer.modality.units or ())) for offer in stating]
    return stating[units.index(Counter(units).most_common(1)[0][0])]


def _meaning(unit: str) -> object:
    return next(iter(meanings(unit).items()), None)


def objection(
    declaration: Declaration, others: Sequence[Declaration], spec: ModelSpec | None
) -> str:
    """Why this node cannot take part, or "" if it can."""
    hosting = hosting_of([declaration])
    if others and hosting_of(others) != hosting:
        return "some nodes name their own `data` and some do not. Set it on every device"
    if any(known.name == declaration.name for known in others):
        return "another node has the same name. Give each device its own `name`"
    if not is_usable_key(declaration.public_key):
        return "its key for the secure sum is unusable"
    for name, sensor in declaration.sensors.items():
        agreed = spec.sensors.get(name, sensor) if spec else sensor
        if (sensor.fingerprint, sensor.features) != (agreed.fingerprint, agreed.features):
            return (
                f"its features for '{name}' differ from the run's (fingerprint "
                f"{sensor.fingerprint}, not {agreed.fingerprint}). Give it the same extractor "
                "weights, signal rate and channels"
            )
        units = sensor.modality.units or [], agreed.modality.units or []
        if not all(map(are_alike, *units)):
            own, wanted = (", ".join(dict.fromkeys(filter(None, found))) for found in units)
            return (
                f"its '{name}' is in {own:.80}, and the run's in {wanted:.80}. Give '{name}' its "
                "`units` in the experiment, and every device converts to them"
            )
    hosts_others = [device.name for device in declaration.devices] != [declaration.name]
    if hosting.device_per_node and (hosts_others or declaration.common_test):
        return "a real node hosts one device of its own name, and it declares others"
    return ""


def left_out(declaration: Declaration, spec: ModelSpec) -> list[str]:
    """The modalities of a late joiner that the running model has no place for."""
    owned = {name for device in declaration.devices for name in device.modalities}
    return sorted(owned - spec.sensors.keys())
