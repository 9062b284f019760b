"""`personal.safetensors`: what one device adds to the shared model that lies beside it."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from fedweave_core.errors import RunError
from fedweave_core.paths import write_atomically
from fedweave_core.progress import log
from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.record import NdArray, Record
from fedweave_core.stored.model_file import StoredModel, encode_stored, read_stored
from fedweave_core.stored.run_layout import PERSONAL_FILE


class OwnDiscriminant(Record):
    """A linear classifier of one device's samples, for D features, M modalities and K classes."""

    mean: NdArray  # D; with `factor`, the device's own scaling
    factor: NdArray  # D
    weights: NdArray  # D by K
    biases: NdArray  # M by K; a sample gets those of the modalities that it has
    counts: NdArray  # M by K; the samples that it was solved from
    class_means: NdArray  # D by K, of scaled features
    precision: NdArray  # D; one over a scaled feature's variance within a class


class Personal(Record):
    """`models.personal` blends it into the shared model's logits."""

    own: OwnDiscriminant
    share: float  # of the own discriminant: 0 leaves the shared model as it is
    gain: float  # brings its logits to the size of the shared model's
    usual_distance: float  # of an own sample from the nearest class mean
    limits: dict[str, list[float]] = Field(default_factory=dict)  # by sensor, for its `Familiar`


def write_personal(folder: Path, personal: Personal, shared: StoredModel) -> None:
    """The file holds statistics of the device's samples, so only its owner may read it."""
    header = {"made_from": _fingerprint(shared), **personal.model_dump(exclude={"own"})}
    folder.mkdir(parents=True, exist_ok=True)
    content = encode_stored(Packet(header, dict(personal.own)))
    write_atomically(folder / PERSONAL_FILE, content, mode=0o600)


def read_personal(folder: Path, shared: StoredModel) -> Personal | None:
    """None unless the folder has a sound personal model that was made from `shared`."""
    path = folder / PERSONAL_FILE
    if not path.is_file():
        return None
    try:
        path.open("rb").close()  # safetensors would report a forbidden file as missing
        packet = read_stored(path)
        if packet.header.get("made_from") == _fingerprint(shared):
            return Personal.model_validate({**packet.header, "own": packet.arrays})
        log.warning("%s was made from another shared model, and is not used.", path)
    except (RunError, OSError, ValueError) as error:
        log.warning("Using the shared model, as the personal one cannot be read: %s", error)
    return None


def is_made_from(folder: Path, shared: StoredModel) -> bool:
    """Whether the folder has a sound personal model of `shared`."""
    try:
        return read_stored(folder / PERSONAL_FILE).header.get("made_from") == _fingerprint(shared)
    except (RunError, OSError):
        return False


def _fingerprint(shared: StoredModel) -> str:
    """Of what makes the model's logits, so that it is the same in a message and in a file."""
    digest = hashlib.sha256(repr((shared.spec.classes, shared.spec.modalities)).encode())
    for name, array in sorted(replace(shared, familiar={}).to_packet().arrays.items()):
        digest.update(name.encode() + np.asarray(array).tobytes())
    return digest.hexdigest()
