"""Have the devices make their personal models, and compare alone, shared and personal."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from fedweave_core.metrics import Score
from fedweave_core.protocol.declaration import Device
from fedweave_core.protocol.messages.personalise import COMPARED, Personalise, TestSamples
from fedweave_core.seeds import generator
from fedweave_core.stored.model_file import StoredModel
from server_app.nodes.fleet import Fleet
from server_app.nodes.requests import Requests
from server_app.scores.numbers import numbers_of, over_devices

MOST_COMPARED = 200  # devices, where they do not keep their personal models


def compare_on_own_data(model: StoredModel, left_out: list[str], fleet: Fleet) -> dict[str, Any]:
    """The summary's `own_data`. It takes one round trip."""
    if not fleet.settings.personal:
        return {"own_data": None}
    devices = [device.declared for _, device in sorted(fleet.devices.items())]
    learners = [device for device in devices if _learns(device)]
    # Where nodes share their data, the samples of devices that only test can serve the others.
    pooled = fleet.common_test or (not fleet.hosting.device_per_node and any(map(_tests, devices)))
    test: TestSamples = "common" if pooled and not any(map(_tests, learners)) else "own"

    names, keep = [device.name for device in learners], fleet.hosting.keeps_model
    fleet.traffic.imagine(names, up=np.zeros((len(COMPARED), 3)).nbytes)
    if not keep:
        scorable = [d.name for d in learners if test == "common" or _tests(d)]
        names = generator(fleet.settings.seed, "own data").permutation(scorable).tolist()
        names = names[:MOST_COMPARED]
    scores = personalise(fleet.requests, model, names, keep=keep, test=test, left_out=left_out)
    scored = [own for own in scores.values() if own["shared"].samples]
    return {
        "own_data": {
            **{kind: over_devices([numbers_of(own[kind]) for own in scored]) for kind in COMPARED},
            "test": test if scored else None,
            "fleet_devices": len(learners),
            "devices": [_described(name, own) for name, own in sorted(scores.items())],
        }
    }


def personalise(
    requests: Requests,
    model: StoredModel,
    names: Collection[str],
    *,
    keep: bool,
    test: TestSamples = "own",
    left_out: Iterable[str] = (),
) -> dict[str, dict[str, Score]]:
    """Ask the named devices that are ready. Those that made a personal model have scores."""
    asked, wanted = {}, set(names)
    for node, declaration in requests.ready.items():
        if hosted := [d.name for d in declaration.devices if d.name in wanted and _learns(d)]:
            asked[node] = Personalise(
                spec=model.spec,
                panel=1.0,
                start=model.start,
                models=model.models,
                familiar=model.familiar if keep else {},
                left_out=list(left_out),
                devices=hosted,
                test=test,
                keep=keep,
            )
    return {
        name: {kind: Score(*row) for kind, row in zip(COMPARED, scores.tolist(), strict=True)}
        for reply in requests.ask(asked, quorum=1).values()
        for name, scores in reply.scores.items()
    }


def _learns(device: Device) -> bool:
    return bool(device.samples or device.rows.get("val"))


def _tests(device: Device) -> bool:
    return bool(device.rows.get("test"))


def _described(name: str, scores: Mapping[str, Score]) -> dict[str, Any]:
    samples = round(scores["shared"].samples)
    by_kind = {kind: numbers_of(own) if samples else None for kind, own in scores.items()}
    return {"name": name, "test_samples": samples, **by_kind}
