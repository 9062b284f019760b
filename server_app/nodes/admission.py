"""Turn the nodes' declarations into the model that all of them must follow."""

from collections import Counter
from collections.abc import Sequence

from fedweave_core.errors import DataError
from fedweave_core.progress import log
from fedweave_core.protocol.declaration import Declaration
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.settings import Settings


def agree(declarations: Sequence[Declaration], settings: Settings) -> ModelSpec:
    """All classes and modalities that any node has. Where extractors differ, the majority's."""
    declarations = sorted(declarations, key=lambda declaration: declaration.name)
    spellings = sorted({name for node in declarations for name in node.classes}, reverse=True)
    classes = settings.classes or sorted({name.casefold(): name for name in spellings}.values())
    if len(classes) < 2:
        raise DataError(f"The data has only the class {classes}. Training needs two or more.")

    trainable = {m for node in declarations for device in node.devices for m in device.modalities}
    trainable.update(m for node in declarations if not node.revision for m in node.sensors)
    sensors = {}
    for name in dict.fromkeys(name for node in declarations for name in node.order):
        offers = [node.sensors[name] for node in declarations if name in node.sensors]
        if offers and name in trainable:
            usual = Counter(offer.fingerprint for offer in offers).most_common(1)[0][0]
            sensors[name] = next(offer for offer in offers if offer.fingerprint == usual)
        else:
            log.warning("No training sample has '%s', so the model leaves it out.", name)
    if not sensors:
        raise DataError("No training sample has any modality. Check the paths in the data.")
    return ModelSpec(
        classes=classes,
        sensors=sensors,
        head=settings.head,
        width=settings.width,
        tokens=settings.tokens,
        masking=settings.masking,
    )


def objection(
    declaration: Declaration,
    others: Sequence[Declaration],
    spec: ModelSpec | None,
    settings: Settings,
) -> str:
    """Why this node cannot take part, or "" if it can."""
    if any((known.shares is None) != (declaration.shares is None) for known in others):
        return "some nodes name their own `data` and some do not. Set it on every device"
    if any(known.name == declaration.name for known in others):
        return "another node has the same name. Give each device its own `name`"
    listed = {name.casefold() for name in settings.classes or declaration.classes}
    for label in declaration.classes:
        if label.casefold() not in listed:
            return f"the label '{label}' is not in the setting 'classes'. Add it there"
    for name, sensor in declaration.sensors.items():
        agreed = spec.sensors.get(name, sensor) if spec else sensor
        if (sensor.fingerprint, sensor.features) != (agreed.fingerprint, agreed.features):
            return (
                f"its features for '{name}' differ from the run's (fingerprint "
                f"{sensor.fingerprint}, not {agreed.fingerprint}). Give it the same extractor "
                "weights, signal rate and channels"
            )
    if declaration.shares is None and len(declaration.devices) > 1:
        return "a real node hosts one device, and it declares several"
    return ""


def left_out(declaration: Declaration, spec: ModelSpec) -> list[str]:
    """The classes and modalities of a late joiner that the running model has no place for."""
    agreed = {name.casefold() for name in spec.classes}
    owned = {name for device in declaration.devices for name in device.modalities}
    classes = [name for name in declaration.classes if name.casefold() not in agreed]
    return classes + sorted(owned - spec.sensors.keys())
