"""The server's side of the secure sum."""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedweave_core.errors import RunError
from fedweave_core.progress import log
from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.record import checked_array
from fedweave_core.protocol.secure_sum import protocol, ring
from fedweave_core.protocol.secure_sum.protocol import KEY_BYTES, SEALED_BYTES

Exchange = Callable[[dict[str, Packet]], dict[str, Packet]]


@dataclass(frozen=True)
class SumResult:
    """The sum of the contributors' values, as float64."""

    total: np.ndarray
    contributors: frozenset[str]


class SumAborted(RunError):
    """No sum came out. `survivors` answered the last step that was taken.

    Once `unmasking_began`, late replies could still reveal the sum of the accepted nodes, so they
    must count as summed.
    """

    def __init__(self, survivors: frozenset[str], unmasking_began: bool) -> None:
        super().__init__(f"The secure sum was abandoned with {len(survivors)} nodes left.")
        self.survivors = survivors
        self.unmasking_began = unmasking_began


def secure_sum(
    nodes: Sequence[str],
    length: int,
    exchange: Exchange,
    accept: Callable[[frozenset[str]], bool],
) -> SumResult:
    """Sum a vector of `length` entries over `nodes`, or raise SumAborted.

    `exchange` sends a packet to each named node and returns the replies that came. `accept` is
    asked about the nodes whose masked input arrived, before anything is unmasked.
    """
    steps = _Steps(exchange)
    steps.require(nodes)
    keys = _usable(
        steps.take(protocol.ADVERTISE_KEYS, dict.fromkeys(nodes, Packet({})), "keys", 2, KEY_BYTES)
    )
    steps.needed = protocol.threshold(len(keys))
    steps.require(keys)
    position = {node: index for index, node in enumerate(keys)}

    request = Packet({}, {"keys": np.stack(list(keys.values()))})
    requests = dict.fromkeys(keys, request)
    sealed = steps.take(protocol.SHARE_KEYS, requests, "sealed", len(keys), SEALED_BYTES)

    header = {"members": [position[node] for node in sealed], "length": length}
    requests = {
        node: Packet(header, {"sealed": np.stack([row[position[node]] for row in sealed.values()])})
        for node in sealed
    }
    size = length + protocol.CHECK_ENTRIES
    masked = steps.take(protocol.MASKED_INPUT, requests, "masked", size, 2, dtype="uint64")
    contributors = frozenset(masked)
    if not accept(contributors):
        raise SumAborted(contributors, unmasking_began=False)

    requests = dict.fromkeys(masked, Packet({"members": [position[node] for node in masked]}))
    total = np.zeros((size, 2), np.uint64)
    while masked:
        _, entries = masked.popitem()
        for chunk in ring.chunks(size):
            ring.add(total[chunk], entries[chunk])
    shares = steps.take(protocol.UNMASK, requests, "shares", len(sealed), KEY_BYTES)

    holders = list(shares)[: steps.needed]
    for row, owner in enumerate(sealed):
        secret = protocol.join_secret({position[h]: shares[h][row].tobytes() for h in holders})
        if owner in contributors:
            protocol.apply_masks(total, added=[], subtracted=[secret])
            continue
        # The masks that this dropout would have applied cancel those of its peers.
        key = X25519PrivateKey.from_private_bytes(secret)
        pairwise = {position[n]: protocol.agree(key, keys[n][1].tobytes()) for n in contributors}
        protocol.apply_masks(
            total,
            added=[mask for peer, mask in pairwise.items() if peer < position[owner]],
            subtracted=[mask for peer, mask in pairwise.items() if peer > position[owner]],
        )
    if total[length:].any():
        log.warning("The masks of the secure sum did not cancel: a node sent a wrong reply.")
        raise SumAborted(frozenset(shares), unmasking_began=True)

    values = np.empty(length)
    for chunk in ring.chunks(length):
        values[chunk] = ring.decode(total[chunk])
    return SumResult(values, contributors)


class _Steps:
    """Sends the steps of one sum and keeps the well-formed replies."""

    def __init__(self, exchange: Exchange) -> None:
        self.needed = protocol.MIN_PARTICIPANTS
        self._exchange = exchange
        self._session = secrets.token_hex(16)

    def take(
        self, step: int, requests: dict[str, Packet], name: str, *shape: int, dtype: str = "uint8"
    ) -> dict[str, np.ndarray]:
        """Each node's array `name`, in the order of `requests`."""
        header = {"session": self._session, "step": step}
        replies = self._exchange(
            {node: Packet({**p.header, **header}, p.arrays) for node, p in requests.items()}
        )
        arrays = {}
        for node in requests:
            try:
                reply = _answer(replies.get(node), header)
                arrays[node] = checked_array(reply.arrays.get(name), name, shape, dtype=dtype)
            except ValueError as error:
                log.warning("%s left the secure sum at step %d: %s.", node, step, error)
        self.require(arrays, unmasking_began=step == protocol.UNMASK)
        return arrays

    def require(self, nodes: Collection[str], *, unmasking_began: bool = False) -> None:
        """Abort if too few `nodes` are left."""
        if len(set(nodes)) < self.needed:
            raise SumAborted(frozenset(nodes), unmasking_began)


def _answer(reply: Packet | None, header: dict[str, object]) -> Packet:
    if reply is None:
        raise ValueError("no reply came")
    if "refused" in reply.header:
        raise ValueError(f"{reply.header['refused']!r:.200}")
    if any(reply.header.get(key) != value for key, value in header.items()):
        raise ValueError("its reply belongs to another step or sum")
    return reply


def _usable(keys: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Without repeated or low-order keys, which would make every other node refuse."""
    counts = Counter(key.tobytes() for pair in keys.values() for key in pair)
    probe = X25519PrivateKey.generate()
    usable = {}
    for node, pair in keys.items():
        try:
            for key in pair:
                protocol.agree(probe, key.tobytes())
                if counts[key.tobytes()] > 1:
                    raise ValueError("a key is repeated")
            usable[node] = pair
        except ValueError as error:
            log.warning("%s left the secure sum over its keys: %s.", node, error)
    return usable
