"""What both sides of the secure sum agree on: steps, sizes, keys, masks and shares."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedweave_core.protocol.secure_sum import ring

ADVERTISE_KEYS, SHARE_KEYS, MASKED_INPUT, UNMASK = 1, 2, 3, 4
MIN_PARTICIPANTS = 3  # of two, each could subtract its own input from the sum

KEY_BYTES = 32
NONCE_BYTES = 12
SEALED_BYTES = NONCE_BYTES + 2 * KEY_BYTES + 16  # two shares and the tag
# Every input ends in a zero. If a mask fails to cancel, the sum there is noise.
CHECK_ENTRIES = 1

_HALVES = (slice(0, 16), slice(16, 32))  # the library shares 16 bytes at a time


def threshold(participants: int) -> int:
    """How many must stay to the end. A majority, so that no two groups can both unmask."""
    return max(MIN_PARTICIPANTS, participants // 2 + 1)


def agree(private: X25519PrivateKey, public: bytes) -> bytes:
    """The 256-bit key that two parties share. Raises ValueError for an unusable public key."""
    secret = private.exchange(X25519PublicKey.from_public_bytes(public))
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=b"fedweave secure sum 1").derive(secret)


def apply_masks(entries: np.ndarray, added: Iterable[bytes], subtracted: Iterable[bytes]) -> None:
    """Add or subtract, in place, the ChaCha20 stream of each key."""
    # A key serves one stream only, so the nonce can be fixed.
    streams = [
        (operation, Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor())
        for operation, keys in ((ring.add, added), (ring.subtract, subtracted))
        for key in keys
    ]
    for chunk in ring.chunks(len(entries)):
        zeros = bytes(entries[chunk].nbytes)
        for operation, stream in streams:
            operation(entries[chunk], np.frombuffer(stream.update(zeros), "<u8").reshape(-1, 2))


def split_secret(secret: bytes, holders: int) -> list[bytes]:
    """A Shamir share of a 32-byte secret for each holder, in order."""
    first, second = (
        Shamir.split(threshold(holders), holders, secret[half], ssss=False) for half in _HALVES
    )
    return [a + b for (_, a), (_, b) in zip(first, second, strict=True)]


def join_secret(shares: Mapping[int, bytes]) -> bytes:
    """The secret behind a threshold of shares, keyed by their holder's position."""
    return b"".join(
        Shamir.combine([(holder + 1, share[half]) for holder, share in shares.items()], ssss=False)
        for half in _HALVES
    )


def byte_rows(rows: Sequence[bytes]) -> np.ndarray:
    """Byte strings of one length, as a packet's array."""
    return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)
