"""Which sums give the start for some modalities, whoever then takes them."""

from collections.abc import Collection, Mapping, Sequence, Set
from typing import Literal

import numpy as np

from fedweave_core.modality import set_name
from fedweave_core.protocol.model_spec import ModelSpec
from fedweave_core.protocol.moments import Part, Plan

MAX_BLOCK = 2048  # a wider modality is cut into blocks, so that its sums grow linearly
MAX_JOINT = 4096


def blocks(columns: slice) -> list[tuple[int, int]]:
    """A modality's columns in equal pieces of at most `MAX_BLOCK`."""
    count = -(-(columns.stop - columns.start) // MAX_BLOCK)
    edges = np.linspace(columns.start, columns.stop, count + 1).astype(int).tolist()
    return [(edges[index], edges[index + 1]) for index in range(count)]


def joinable(modalities: Sequence[str], spec: ModelSpec) -> list[str]:
    """The modalities, if they are several and narrow enough to be solved together."""
    width = sum(spec.sensors[name].features for name in modalities)
    return list(modalities) if len(modalities) > 1 and width <= MAX_JOINT else []


def incomplete(modality: str) -> str:
    """Names a modality's samples outside the joint part, as a set's name does those with it."""
    return f"{modality}/incomplete"


def completed(modality: str) -> str:
    """Names the samples in which a modality is filled in."""
    return f"{modality}/completed"


def plan_covariances(
    spec: ModelSpec,
    modalities: Sequence[str],
    joint: Sequence[str],
    held: Collection[Set[str]],
    classes: Mapping[str, list[int]],
) -> Plan:
    """A part for the samples that have all of `joint`, and one for each modality with others.

    `held` are the modality sets that samples have. `classes` says, by the name of a set, which
    classes may be summed. Completed samples get a part of their own, for validation to weigh.
    """
    parts = []
    if joint and (listed := classes.get(set_name(joint))):
        columns = [block for name in joint for block in blocks(spec.columns[name])]
        parts.append(Part(modalities=list(joint), columns=columns, rows="complete", classes=listed))
    joint = list(joint) if parts else []
    for name in modalities:
        gaps = name not in joint or any(name in own and not own >= set(joint) for own in held)
        listed = classes.get(incomplete(name) if name in joint else name, classes.get(name, []))
        wanted: dict[Literal["incomplete", "all", "completed"], list[int]] = {
            "incomplete" if name in joint else "all": listed if gaps else [],
            "completed": classes.get(completed(name), []),
        }
        parts += [
            Part(modalities=[name], columns=[block], rows=rows, classes=own)
            for rows, own in wanted.items()
            for block in blocks(spec.columns[name])
            if own
        ]
    return Plan(parts=parts, joint=joint)
