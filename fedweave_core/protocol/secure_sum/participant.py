"""A node's side of the secure sum."""

import secrets
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.record import checked_array
from fedweave_core.protocol.secure_sum import protocol, ring
from fedweave_core.protocol.secure_sum.protocol import KEY_BYTES, NONCE_BYTES, SEALED_BYTES


class Participant:
    """Holds one node's secrets, in memory only, across the four steps of a sum."""

    def __init__(self) -> None:
        self._session: _Session | None = None

    def respond(self, request: Packet, values: Callable[[], np.ndarray]) -> Packet:
        """Answer one step, or drop out with the reason under `refused` in the header.

        `values` is called at most once per sum, in the third step.
        """
        header = {key: request.header.get(key) for key in ("session", "step")}
        if header["step"] == protocol.ADVERTISE_KEYS:
            self._session = _Session(header["session"])
        session = self._session
        if session is None or (session.name, session.next_step) != tuple(header.values()):
            return Packet({**header, "refused": "this node is not at that step of that sum"})

        self._session = None  # whatever goes wrong below, the step is never answered again
        try:
            reply = session.answer(request, values)
        except ValueError as error:
            return Packet({**header, "refused": str(error)})
        if session.next_step <= protocol.UNMASK:
            self._session = session
        return Packet(header, reply)


class _Session:
    """One sum. A participant is known by its position in the list of keys."""

    def __init__(self, name: Any) -> None:
        self.name = name
        self.next_step = protocol.ADVERTISE_KEYS
        self._channel_key = X25519PrivateKey.generate()
        self._mask_key = X25519PrivateKey.generate()
        self._self_mask = secrets.token_bytes(KEY_BYTES)
        self._public = protocol.byte_rows(
            [key.public_key().public_bytes_raw() for key in (self._channel_key, self._mask_key)]
        )
        self._position = 0
        self._keys = np.empty((0, 2, KEY_BYTES), np.uint8)
        self._held: dict[int, bytes] = {}  # by owner: a share of its mask key, then its self-mask

    def answer(self, request: Packet, values: Callable[[], np.ndarray]) -> dict[str, np.ndarray]:
        step, self.next_step = self.next_step, self.next_step + 1
        if step == protocol.ADVERTISE_KEYS:
            return {"keys": self._public}
        if step == protocol.SHARE_KEYS:
            return {"sealed": self._share_keys(request)}
        if step == protocol.MASKED_INPUT:
            return {"masked": self._masked_input(request, values)}
        return {"shares": self._unmask(request)}

    def _share_keys(self, request: Packet) -> np.ndarray:
        count = len(np.atleast_1d(request.arrays.get("keys", [])))
        self._keys = checked_array(
            request.arrays.get("keys"), "keys", (count, 2, KEY_BYTES), dtype="uint8"
        )
        self._require_threshold(count)
        own = np.flatnonzero((self._keys == self._public).all(axis=(1, 2)))
        if not len(own) or len(np.unique(self._keys.reshape(-1, KEY_BYTES), axis=0)) < 2 * count:
            raise ValueError("the list of keys lacks this node's keys, or repeats a key")
        self._position = int(own[0])

        key_shares = protocol.split_secret(self._mask_key.private_bytes_raw(), count)
        mask_shares = protocol.split_secret(self._self_mask, count)
        sealed = []
        for peer in range(count):
            nonce, shares = secrets.token_bytes(NONCE_BYTES), key_shares[peer] + mask_shares[peer]
            route = _route(self._position, peer)
            sealed.append(nonce + self._channel(peer).encrypt(nonce, shares, route))
        return protocol.byte_rows(sealed)

    def _masked_input(self, request: Packet, values: Callable[[], np.ndarray]) -> np.ndarray:
        peers = self._members(request, among=range(len(self._keys)))
        sealed = checked_array(
            request.arrays.get("sealed"), "shares", (len(peers), SEALED_BYTES), dtype="uint8"
        )
        for peer, row in zip(peers, sealed, strict=True):
            nonce, text = row[:NONCE_BYTES].tobytes(), row[NONCE_BYTES:].tobytes()
            try:
                shares = self._channel(peer).decrypt(nonce, text, _route(peer, self._position))
            except InvalidTag:
                raise ValueError("a peer's key shares were changed on the way") from None
            self._held[peer] = shares

        masked = _encoded(values(), request.header.get("length"), addends=len(peers))
        pairwise = {p: protocol.agree(self._mask_key, self._keys[p, 1].tobytes()) for p in peers}
        protocol.apply_masks(
            masked,
            added=[self._self_mask, *(pairwise[p] for p in peers if p < self._position)],
            subtracted=[pairwise[p] for p in peers if p > self._position],
        )
        return masked

    def _unmask(self, request: Packet) -> np.ndarray:
        """One share per peer: of its self-mask if its input arrived, or else of its mask key."""
        arrived = set(self._members(request, among=self._held))
        return protocol.byte_rows(
            [
                shares[KEY_BYTES:] if peer in arrived else shares[:KEY_BYTES]
                for peer, shares in self._held.items()
            ]
        )

    def _members(self, request: Packet, among: Collection[int]) -> list[int]:
        members = request.header.get("members")
        if (
            not isinstance(members, list)
            or not all(type(member) is int and member in among for member in members)
            or len(set(members)) < len(members)
            or self._position not in members
        ):
            raise ValueError("the list of participants does not follow from the step before")
        self._require_threshold(len(members))
        return members

    def _require_threshold(self, count: int) -> None:
        if count < (needed := protocol.threshold(len(self._keys))):
            raise ValueError(f"{count} participants are too few; this sum needs {needed}")

    def _channel(self, peer: int) -> ChaCha20Poly1305:
        return ChaCha20Poly1305(protocol.agree(self._channel_key, self._keys[peer, 0].tobytes()))


def _route(sender: int, receiver: int) -> bytes:
    return f"{sender} to {receiver}".encode()


def _encoded(values: np.ndarray, length: Any, addends: int) -> np.ndarray:
    if values.shape != (length,):
        raise ValueError(f"the sum has {length} entries, but this node has shape {values.shape}")
    limit = ring.largest_addend(addends)
    entries = np.zeros((len(values) + protocol.CHECK_ENTRIES, 2), np.uint64)
    for chunk in ring.chunks(len(values)):
        part = values[chunk].astype(np.float64)
        if not np.isfinite(part).all():
            raise ValueError("a value on this node is not finite")
        if np.abs(part).max() >= limit:
            raise ValueError(f"a value on this node is over {limit:.1e} and could overflow the sum")
        entries[chunk] = ring.encode(part)
    return entries
