import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedweave_core.protocol.packet import Packet
from fedweave_core.protocol.secure_sum import Participant, SumAborted, protocol, ring, secure_sum


class Fleet:
    """Nodes behind the real wire format. `alter(node, step, reply)` may change or lose a reply."""

    def __init__(self, rows, alter=lambda node, step, reply: reply):
        self.values = {f"n{i}": np.asarray(row, float) for i, row in enumerate(rows)}
        self.nodes = {name: Participant() for name in self.values}
        self.alter = alter
        self.requests, self.replies = {}, {}

    def ask(self, node, request):
        reply = self.nodes[node].respond(
            Packet.from_bytes(request.to_bytes()), lambda: self.values[node]
        )
        return Packet.from_bytes(reply.to_bytes())

    def exchange(self, requests):
        replies = {}
        for node, request in requests.items():
            step = request.header["step"]
            self.requests[node, step] = request
            self.replies[node, step] = self.ask(node, request)
            if reply := self.alter(node, step, self.replies[node, step]):
                replies[node] = reply
        return replies

    def sum(self, accept=lambda nodes: True):
        return secure_sum(list(self.nodes), len(self.values["n0"]), self.exchange, accept)


def losing(**step_by_node):
    return lambda node, step, reply: None if step_by_node.get(node) == step else reply


POWERS = [[1.0], [10.0], [100.0], [1000.0], [10000.0]]


def test_ring_carries_and_borrows_between_limbs():
    top = 2**64 - 1
    total = np.array([[top, 0], [top, top]], np.uint64)
    one = np.array([[1, 0], [1, 0]], np.uint64)
    ring.add(total, one)
    assert total.tolist() == [[0, 1], [0, 0]]
    ring.subtract(total, one)
    assert total.tolist() == [[top, 0], [top, top]]
    assert ring.encode(np.array([64.0, -(2.0**-58)])).tolist() == [[0, 1], [top, top]]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.floats(-1e18, 1e18), min_size=4, max_size=4), min_size=3, max_size=6))
def test_equals_the_plain_sum(rows):
    expected = [math.fsum(column) for column in zip(*rows, strict=True)]
    np.testing.assert_allclose(Fleet(rows).sum().total, expected, rtol=1e-15, atol=2e-17)


def test_long_vectors_of_any_scale_are_summed_and_hidden():
    random = np.random.default_rng(0)
    rows = random.uniform(0.5, 1, (3, 40_000)) * np.logspace(-12, 18, 40_000)
    fleet = Fleet(rows)
    np.testing.assert_allclose(fleet.sum().total, rows.sum(0), rtol=1e-5)
    masked = fleet.replies["n0", 3].arrays["masked"][:-1]
    assert not (masked == ring.encode(rows[0])).any()
    assert len(np.unique(masked)) == masked.size  # no chunk reuses a mask
    assert np.unpackbits(masked.view(np.uint8)).mean() == pytest.approx(0.5, abs=0.005)


def test_each_sum_has_fresh_masks():
    fleet = Fleet(POWERS)
    fleet.sum()
    first = fleet.replies["n0", 3].arrays["masked"]
    assert fleet.sum().total == [11111]
    assert not (first == fleet.replies["n0", 3].arrays["masked"]).any()


@pytest.mark.parametrize(("step", "total"), [(1, 10101), (2, 10101), (3, 10101), (4, 11111)])
def test_dropouts_give_the_sum_of_the_contributors(step, total):
    fleet = Fleet(POWERS, losing(n1=step, n3=step))
    result = fleet.sum()
    assert result.total == [total] == sum(fleet.values[node] for node in result.contributors)


@pytest.mark.parametrize("step", [1, 2, 3, 4])
def test_too_few_abort(step):
    with pytest.raises(SumAborted) as caught:
        Fleet(POWERS, losing(n0=step, n1=step, n2=step)).sum()
    assert caught.value.survivors == {"n3", "n4"}
    assert caught.value.unmasking_began == (step == 4)


def test_three_are_not_a_majority_of_six():
    with pytest.raises(SumAborted):
        Fleet([[1.0]] * 6, losing(n0=3, n1=3, n2=3)).sum()


def test_a_rejected_set_is_never_unmasked():
    fleet, asked = Fleet(POWERS, losing(n0=3)), []
    with pytest.raises(SumAborted) as caught:
        fleet.sum(accept=lambda nodes: bool(asked.append(nodes)))
    assert asked == [{"n1", "n2", "n3", "n4"}] == [caught.value.survivors]
    assert not caught.value.unmasking_began
    assert max(step for _, step in fleet.requests) == 3


@pytest.mark.parametrize(
    ("row", "reason"),
    [([np.nan], "finite"), ([-np.inf], "finite"), ([2e20], "overflow"), ([1, 2], "shape")],
)
def test_a_bad_value_drops_its_node_with_a_reason(row, reason, caplog):
    assert Fleet([*POWERS[:4], row]).sum().total == [1111]
    assert reason in caplog.text


def test_the_largest_values_do_not_wrap():
    largest = np.nextafter(ring.largest_addend(3), 0)
    total = Fleet([[largest, -largest]] * 3).sum().total
    np.testing.assert_allclose(total, [3 * largest, -3 * largest])


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize(
    "damage",
    [
        lambda reply: Packet({}, reply.arrays),
        lambda reply: Packet(reply.header),
        lambda reply: Packet(reply.header, {k: a[1:] for k, a in reply.arrays.items()}),
    ],
)
def test_a_malformed_reply_is_a_dropout(step, damage):
    fleet = Fleet(POWERS, lambda n, s, reply: damage(reply) if (n, s) == ("n0", step) else reply)
    assert fleet.sum().total == [11110]


def zeroed_at(step):
    def alter(node, at, reply):
        zeros = {name: np.zeros_like(array) for name, array in reply.arrays.items()}
        return Packet(reply.header, zeros) if (node, at) == ("n0", step) else reply

    return alter


def test_an_unusable_key_drops_only_its_node():
    assert Fleet(POWERS, zeroed_at(1)).sum().total == [11110]


@pytest.mark.parametrize("step", [2, 3, 4])
def test_wrong_bytes_never_give_a_wrong_sum(step):
    with pytest.raises(SumAborted):
        Fleet(POWERS, zeroed_at(step)).sum()


def test_a_restarted_worker_is_a_dropout():
    def restart(node, step, reply):
        if (node, step) == ("n0", 2):
            fleet.nodes[node] = Participant()
        return reply

    fleet = Fleet(POWERS, restart)
    assert fleet.sum().total == [11110]


def paused_before_unmasking():
    fleet = Fleet(POWERS)
    with pytest.raises(SumAborted):
        fleet.sum(accept=lambda nodes: False)
    header = {**fleet.requests["n0", 3].header, "step": protocol.UNMASK}
    return fleet, lambda members: fleet.ask("n0", Packet({**header, "members": members}))


def test_no_step_is_answered_twice_so_a_peer_never_loses_both_secrets():
    fleet, unmask = paused_before_unmasking()
    for step in (2, 3):
        assert "refused" in fleet.ask("n0", fleet.requests["n0", step]).header
    assert unmask([0, 1, 2, 3, 4]).arrays["shares"].shape == (5, 32)
    assert not unmask([0, 1, 2]).arrays


@pytest.mark.parametrize("members", [[0, 1], [0, 1, 1], [1, 2, 3], [0, 1, 9], "all"])
def test_a_node_refuses_to_unmask_a_bad_set(members):
    _, unmask = paused_before_unmasking()
    assert "refused" in unmask(members).header
    assert not unmask([0, 1, 2, 3, 4]).arrays


def test_a_node_refuses_a_sum_of_two():
    fleet = Fleet(POWERS[:2])
    replies = fleet.exchange(dict.fromkeys(fleet.nodes, Packet({"session": "s", "step": 1})))
    keys = np.stack([reply.arrays["keys"] for reply in replies.values()])
    reply = fleet.ask("n0", Packet({"session": "s", "step": 2}, {"keys": keys}))
    assert "too few" in reply.header["refused"]
