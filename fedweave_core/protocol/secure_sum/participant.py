"""A node's side of the secure sum."""

import secrets
from collections.abc import Collection, Mapping

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedweave_core.protocol.secure_sum import shamir
from fedweave_core.protocol.secure_sum.ring import apply_masks
from fedweave_core.protocol.secure_sum.terms import Addend, Circle, Opening, Terms

_NONCE = bytes(12)  # each key seals one message


def is_usable_key(public_key: str) -> bool:
    """False for a key that would make all of its neighbours fail."""
    try:
        X25519PrivateKey.generate().exchange(_public(public_key))
    except ValueError:
        return False
    return True


class Participant:
    """Holds one node's secrets, in memory only. Its methods raise ValueError to refuse."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._key = X25519PrivateKey.generate()
        self.public_key = self._key.public_key().public_bytes_raw().hex()
        self._agreed: dict[str, bytes] = {}  # by the peer's public key
        self._sessions: set[str] = set()
        self._terms = Terms()
        self._seeds: dict[str, np.ndarray] = {}  # by slot, until the unmasking

    def contribute(self, terms: Terms, vectors: Mapping[str, np.ndarray]) -> dict[str, Addend]:
        """Encode the vectors, and mask those whose circle says so."""
        if terms.keys:
            if terms.session in self._sessions:
                raise ValueError("a session's masks serve only once")
            self._sessions.add(terms.session)
        self._terms, self._seeds = terms, {}
        addends = {}
        for name, vector in vectors.items():
            circle = terms.circles[name]
            entries = circle.slot.encode(vector)
            sealed = self._mask(entries, circle) if circle.masked else None
            addends[name] = Addend(entries=entries, sealed=sealed)
        return addends

    def unmask(self, session: str, openings: Mapping[str, Opening]) -> dict[str, np.ndarray]:
        """By slot: this node's seeds, then its share of each arrived neighbour's.

        Seeds of pairs that both arrived are left at zero. Their masks cancel, and hide each.
        """
        seeds, self._seeds = self._seeds, {}  # a second answer could give those away
        if session != self._terms.session or not openings.keys() <= seeds.keys():
            raise ValueError("this node has added nothing to that sum, or has unmasked it already")
        revealed = {}
        for name, opening in openings.items():
            circle, arrived = self._terms.circles[name], {self.name, *opening.arrived}
            peers = [peer for peer in circle.neighbours(self.name) if peer in arrived]
            held = {peer: self._open(circle, peer, opening.sealed[peer]) for peer in peers}
            revealed[name] = np.stack(
                [
                    _without_live_pairs(limbs, circle.neighbours(owner), arrived)
                    for owner, limbs in {self.name: seeds[name], **held}.items()
                ]
            )
        return revealed

    def _mask(self, entries: np.ndarray, circle: Circle) -> np.ndarray:
        """Mask in place, and return the sealed shares of the seeds."""
        peers, own = circle.neighbours(self.name), secrets.token_bytes(shamir.SEED_BYTES)
        pairs = {peer: self._derive(circle, peer, "mask") for peer in peers}
        apply_masks(
            entries,
            added=[own, *(seed for peer, seed in pairs.items() if peer < self.name)],
            subtracted=[seed for peer, seed in pairs.items() if peer > self.name],
        )
        limbs = self._seeds[circle.slot.name] = shamir.as_limbs([own, *pairs.values()])
        shares = shamir.split(limbs, len(peers), circle.threshold)
        sealed = [
            self._cipher(circle, peer, sender=self.name).encrypt(_NONCE, share.tobytes(), None)
            for peer, share in zip(peers, shares, strict=True)
        ]
        return np.frombuffer(b"".join(sealed), np.uint8).reshape(len(peers), -1)

    def _open(self, circle: Circle, peer: str, sealed: np.ndarray) -> np.ndarray:
        try:
            share = self._cipher(circle, peer, sender=peer).decrypt(_NONCE, sealed.tobytes(), None)
        except InvalidTag:  # it matters only if that peer falls silent, and then the sum fails
            share = bytes((1 + circle.degree) * shamir.LIMBS * 4)
        return np.frombuffer(share, np.uint32).reshape(-1, shamir.LIMBS)

    def _cipher(self, circle: Circle, peer: str, sender: str) -> ChaCha20Poly1305:
        return ChaCha20Poly1305(self._derive(circle, peer, f"shares of {sender}"))

    def _derive(self, circle: Circle, peer: str, purpose: str) -> bytes:
        """A key that only this node and `peer` know, for one use in one slot of one session."""
        key = self._terms.keys[peer]
        if key not in self._agreed:
            self._agreed[key] = self._key.exchange(_public(key))
        info = repr(("fedweave secure sum 2", self._terms.session, circle.slot.name, purpose))
        return HKDF(SHA256(), shamir.SEED_BYTES, None, info.encode()).derive(self._agreed[key])


def _without_live_pairs(
    limbs: np.ndarray, neighbours: list[str], arrived: Collection[str]
) -> np.ndarray:
    gone = [peer not in arrived for peer in neighbours]
    if all(gone):
        raise ValueError("no mask would be left on a node's vector")
    return limbs * np.array([True, *gone])[:, None]


def _public(key: str) -> X25519PublicKey:
    return X25519PublicKey.from_public_bytes(bytes.fromhex(key))
