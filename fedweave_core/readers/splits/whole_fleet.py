"""Split rows that name their devices, as those devices and their server would."""

from collections.abc import Mapping, Sequence

from fedweave_core.protocol.split_choice import HELD_OUT, Offer
from fedweave_core.readers.splits.facts import Facts, connect, places_by
from fedweave_core.readers.splits.fair_share import choose
from fedweave_core.readers.splits.groups import make_offer, reserve, traits
from fedweave_core.readers.splits.on_device import split_device
from fedweave_core.samples import Split

FEWEST_TO_VALIDATE_WHOLE = 6  # devices


def split_fleet(
    samples: Sequence[Facts], devices: Sequence[str] | None, wanted: Sequence[Split] = HELD_OUT
) -> list[Split | None]:
    """The side of each sample, with those of `wanted` carved that no sample has been given."""
    given = {sample.given for sample in samples}
    carves = [side for side in wanted if side not in given]
    sides: list[Split | None] = [sample.given for sample in samples]
    if not carves:
        return sides
    places = places_by(_sites(samples, devices))
    sites = {name: [samples[place] for place in own] for name, own in places.items()}
    training = {n: own for n, own in sites.items() if any(s.given == "train" for s in own)}
    tests_elsewhere = "test" in given and all(
        sample.given != "test" for own in training.values() for sample in own
    )
    if tests_elsewhere and len(training) >= FEWEST_TO_VALIDATE_WHOLE:
        # The test is one of new devices, so validation is too.
        training = {
            name: [sample._replace(group=sample.group or f"device {name}") for sample in own]
            for name, own in training.items()
        }
    others = [side for side in HELD_OUT if side not in carves]
    offers = {
        name: make_offer(own).model_copy(update={"given": others}) for name, own in training.items()
    }
    choice = choose(_guarded(offers, training) if tests_elsewhere else offers)
    for name, own in training.items():
        instruction = choice.for_device(name).effective(offers[name])
        for place, side in zip(places[name], split_device(own, instruction), strict=True):
            sides[place] = side
    if len(sites) > 1 and not {"train", *carves} <= set(sides):  # the devices are too small
        if any(sample.group for sample in samples):
            samples = [sample._replace(group=sample.group or sample.unit) for sample in samples]
        return split_fleet(samples, None, wanted)
    return sides


def _sites(samples: Sequence[Facts], devices: Sequence[str] | None) -> list[str]:
    """Devices that share a training group count as one, so that the group stays on one side."""
    if not devices:
        return [""] * len(samples)
    groups = (sample.group if sample.given == "train" else "" for sample in samples)
    pairs = sorted(set(zip(devices, groups, strict=True)))
    roots = connect([[f"1{device}" for device, _ in pairs], [g and f"2{g}" for _, g in pairs]])
    site_of = {device: root[1:] for (device, _), root in zip(pairs, roots, strict=True)}
    return [site_of[device] for device in devices]


def _guarded(offers: dict[str, Offer], devices: Mapping[str, Sequence[Facts]]) -> dict[str, Offer]:
    """No whole device is spare if the fleet needs it for a class. Only a simulation can tell."""
    needed = reserve({name: traits(own) for name, own in devices.items()})
    return offers | {
        name: offer.model_copy(update={"groups": {"": whole.model_copy(update={"spare": False})}})
        for name, offer in offers.items()
        if name in needed and (whole := offer.groups.get(""))
    }
