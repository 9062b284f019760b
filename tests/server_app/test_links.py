"""Waiting for devices behind slow and broken links, on a clock that the tests move."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from flwr.app import ConfigRecord, Error, Message, MessageType, RecordDict
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

from client_app.node import serve
from fedweave_core.experiment import load_settings
from fedweave_core.protocol.envelope import (
    SMALLEST_PART,
    packet_bytes,
    packet_record,
    reply_record,
)
from fedweave_core.protocol.messages.inquire import Inquire
from server_app.nodes.link import Announcement
from server_app.nodes.link_transport import LARGEST_PART, LinkTransport
from server_app.nodes.requests import GRACE_SECONDS, Requests
from tests.toy import MODALITIES, RealFleet

WORK_SECONDS, HEARTBEAT_SECONDS, ROUND_TIMEOUT = 4, 20, 50
SLOW = 32_000  # bytes a second: 256 kbit/s
GRACE = 2 * WORK_SECONDS + GRACE_SECONDS  # when a quorum of quick devices stops waiting
SLACK = 3  # seconds, for the polls
MEGABYTE = 1 << 20


@dataclass
class Wire:
    up: float = 1e8
    down: float = 1e8
    cut: tuple = (math.inf, math.inf)  # from, and until
    starves_heartbeats: bool = False
    sending: tuple = (0, 0)
    part_bytes: list = field(default_factory=list)

    def delayed(self, moment):
        return moment + self.cut[1] - self.cut[0] if moment > self.cut[0] else moment

    def heartbeat(self, now):
        beats = range(int(now // HEARTBEAT_SECONDS * HEARTBEAT_SECONDS), -1, -HEARTBEAT_SECONDS)
        gaps = [self.cut, *[self.sending] * self.starves_heartbeats]
        return next(at for at in beats if not any(a < at < b for a, b in gaps))


class Network(RealFleet):
    """A Grid and its `Link`. Each answer is padded to `answer_bytes`, and travels in parts."""

    def __init__(self, folder):
        super().__init__(folder, {name: {"rows": 30} for name in "abc"})
        self.now, self.answer_bytes, self.nudged = 0.5, 0, []
        self.wires, self.replies, self.objects = defaultdict(Wire), {}, {}
        self.names = {node: own.node_config["name"] for node, own in self.contexts.items()}
        self.spoil = lambda name, reply: reply
        self.fetched = 0

    def sleep(self, seconds):
        self.now += seconds

    def push_messages(self, messages):
        calls = super().push_messages(messages)
        for call, message in zip(calls, messages, strict=True):
            name = self.names[node := message.metadata.dst_node_id]
            if message.metadata.message_type == MessageType.QUERY:
                self.nudged.append(name)
                continue
            wire, data = self.wires[name], packet_bytes(message.content)
            received = self.now + len(data) / wire.down
            self.objects[call] = (b"call", 0, received)
            answer = serve(data, self.contexts[node].node_config)
            answer += random.Random(call).randbytes(self.answer_bytes)
            reply = Message(reply_record(answer, message.content), reply_to=message)
            reply = self.spoil(name, reply)
            wire.part_bytes.append(message.content["0"]["size"])
            at = announced = received + WORK_SECONDS
            contents = {key: o.deflate() for key, o in get_all_nested_objects(reply).items()}
            for key, content in contents.items():  # in the order in which Flower sends them
                at += len(content) / wire.up
                self.objects[key] = (content, wire.delayed(at), math.inf)
            wire.sending = (announced, at)
            if announced < self.now + message.metadata.ttl:
                self.replies[call] = (announced, Announcement(reply, list(contents)))
        return calls

    def heartbeats(self):
        beats = {node: self.wires[name].heartbeat(self.now) for node, name in self.names.items()}
        return {node: at + 0.1 for node, at in beats.items() if self.now - at < 60}

    def announcements(self, calls):
        due = [call for call in calls if self.replies.get(call, [math.inf])[0] <= self.now]
        return [self.replies.pop(call)[1] for call in due]

    def content(self, key):
        content, since, until = self.objects.get(key, (b"", 0, 0))
        self.fetched += len(content) * (since <= self.now < until)
        return content if since <= self.now < until else b""

    def discard(self, reply):
        for key in reply.objects:
            del self.objects[key]

    def ask(self, answer_bytes, request=None, **options):
        """Who was heard, and after how long."""
        began, self.answer_bytes = self.now, answer_bytes
        asked = dict.fromkeys(self.names, request or Inquire())
        replies = self.requests.ask(asked, reply_bytes=answer_bytes, **options)
        return "".join(reply.name for reply in replies.values()), self.now - began

    def reasons(self):
        return [drop["reason"] for drop in self.requests.take_dropped()]

    def online(self):
        return "".join(sorted(self.names[node] for node in self.requests.transport.online()))


@pytest.fixture
def network(tmp_path, monkeypatch):
    network = Network(tmp_path)
    clock = SimpleNamespace(
        monotonic=lambda: network.now, time=lambda: network.now, sleep=network.sleep
    )
    for module in ("requests", "transport", "link_transport"):
        monkeypatch.setattr(f"server_app.nodes.{module}.time", clock)
    network.requests = Requests(network, load_settings(None, {"modalities": MODALITIES}))
    network.requests.transport = LinkTransport(network, ROUND_TIMEOUT, network)
    return network


@pytest.mark.parametrize("size", [1, SMALLEST_PART, SMALLEST_PART + 1, 11 * SMALLEST_PART])
def test_a_packet_comes_out_of_its_parts_whole(size):
    for data in (random.Random(size).randbytes(size), bytes(size)):
        content = packet_record(data)
        assert packet_bytes(content) == data and len(content) == math.ceil(size / SMALLEST_PART)
        assert list(content.children) == sorted(content.children)


def test_a_sum_taken_once_waits_beyond_the_round_timeout_for_a_slow_upload(network):
    network.wires["c"].up = SLOW
    heard, seconds = network.ask(3 * MEGABYTE, quorum=1)
    assert heard == "abc" and seconds == pytest.approx(WORK_SECONDS + 98.3, abs=SLACK)


def test_those_who_wait_long_are_kept_warm_and_free_for_the_unmasking(network, monkeypatch):
    requests, wires = network.requests, network.wires
    assert requests.wait_until(lambda: len(requests.ready) == 3, 1000)
    monkeypatch.setattr("server_app.nodes.requests.KEEP_WARM_SECONDS", 17.5)
    wires["c"].up = SLOW
    before = len(wires["a"].part_bytes)
    assert network.ask(MEGABYTE, quorum=1)[0] == "abc"  # in 37 s, during the second greeting
    assert len(wires["a"].part_bytes) == before + 3 and len(requests.ready) == 3


def test_an_upload_that_holds_up_the_heartbeats_keeps_its_node_online(network):
    network.wires["c"] = Wire(up=SLOW, starves_heartbeats=True)
    assert network.ask(4 * MEGABYTE, quorum=1)[0] == "abc"
    assert len(network.heartbeats()) == 3  # so the next call is not refused


def test_an_upload_that_only_trickles_ends_with_its_lifetime(network):
    network.wires["c"].up = 5000  # just fast enough not to stand still
    heard, seconds = network.ask(MEGABYTE, quorum=1)
    assert heard == "ab" and seconds == pytest.approx(ROUND_TIMEOUT + 65.5, abs=SLACK)


@pytest.mark.parametrize("quorum", [None, 1])
def test_a_cut_upload_costs_the_others_the_grace(network, quorum):
    network.wires["c"] = Wire(up=SLOW, cut=(WORK_SECONDS + 1, 100))
    heard, seconds = network.ask(MEGABYTE, quorum=quorum)
    assert heard == "ab" and seconds <= GRACE + SLACK
    network.requests.idle_nodes()
    assert network.now <= GRACE + SLACK and network.online() == "ab"  # nobody waits for it again
    network.now, network.wires["c"] = 120, Wire()
    assert network.online() == "abc" and network.ask(MEGABYTE)[0] == "abc"
    assert not [key for key, (content, *_) in network.objects.items() if content != b"call"]


def test_a_long_upload_survives_a_short_break_but_is_not_awaited_for_over_a_minute(network):
    network.wires["c"] = Wire(up=SLOW, cut=(70, 110))
    assert network.ask(3 * MEGABYTE, quorum=1)[0] == "abc"
    network.wires["c"] = Wire(up=SLOW, cut=(network.now + 80, math.inf))
    heard, seconds = network.ask(3 * MEGABYTE, quorum=1)
    assert heard == "ab" and seconds <= 80 + 60 + SLACK


def test_without_a_quorum_a_broken_upload_has_a_minute(network):
    network.wires["b"] = Wire(up=SLOW, cut=(WORK_SECONDS + 1, 50))
    network.wires["c"] = Wire(up=SLOW, cut=(WORK_SECONDS + 1, 50))
    assert network.ask(MEGABYTE)[0] == "abc"


def test_rounds_do_not_wait_for_an_uplink_that_is_known_to_be_too_slow(network):
    network.wires["c"].up = SLOW
    assert network.ask(3 * MEGABYTE, quorum=1)[0] == "abc"
    assert network.ask(MEGABYTE // 4)[0] == "abc"  # this fits into the grace
    heard, seconds = network.ask(MEGABYTE)
    assert heard == "ab" and seconds <= WORK_SECONDS + 1
    assert "uplink is too slow" in network.reasons()[0]
    assert len(network.requests.idle_nodes()) == 3 and network.ask(0, quorum=1)[0] == "abc"
    assert not network.nudged


def test_a_slow_download_has_its_time_and_does_not_count_as_slow_work(network):
    network.wires["c"].down = SLOW
    large = Inquire(runs=["x" * 3 * MEGABYTE])
    heard, seconds = network.ask(0, large, quorum=1)
    assert heard == "abc" and seconds > 98 and not network.nudged
    heard, seconds = network.ask(0, Inquire(runs=["x" * 2 * MEGABYTE]))
    assert heard == "ab" and seconds <= GRACE + SLACK


def test_a_node_that_sits_on_its_reply_is_nudged(network):
    network.announcements = lambda calls: []
    network.requests.transport.lifetime = 20
    network.ask(0)
    assert sorted(network.nudged) == list("aabbcc")


def test_a_large_answer_comes_in_fewer_parts_which_have_longer(network):
    network.wires["c"] = Wire(up=SLOW, cut=(WORK_SECONDS + 1, WORK_SECONDS + 9))
    network.answer_bytes = MEGABYTE
    asked = dict.fromkeys(network.names, Inquire())
    assert len(network.requests.ask(asked, reply_bytes=35 * MEGABYTE, quorum=1)) == 3
    assert network.wires["c"].part_bytes == [128 << 10]


def test_parts_fit_the_link_and_an_upload_is_fetched_about_once(network):
    network.wires["c"].up = SLOW
    for size in (2000, 100_000, 2 * MEGABYTE, 2000):
        network.ask(size, quorum=1)
    assert network.wires["a"].part_bytes == [SMALLEST_PART, SMALLEST_PART, 256 << 10, LARGEST_PART]
    assert set(network.wires["c"].part_bytes) == {SMALLEST_PART}
    assert network.fetched < 3 * 1.6 * 2.1 * MEGABYTE

    network.wires["a"].up = SLOW
    for size in (LARGEST_PART - 2000, 2000):
        network.ask(size, quorum=0.01)
        network.requests.idle_nodes()
    assert network.wires["a"].part_bytes[-1] == SMALLEST_PART


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (RecordDict(), "holds no packet"),
        (RecordDict({"0": ConfigRecord({"data": 7})}), "holds no packet"),
        (packet_record(random.Random(0).randbytes(MEGABYTE)), "far larger"),
        (Error(2, "it crashed"), "it crashed"),
    ],
)
def test_a_bad_reply_costs_only_itself(network, monkeypatch, content, reason):
    def spoil(name, reply):
        call = network._pushed[reply.metadata.reply_to_message_id]
        return Message(content, reply_to=call) if name == "c" else reply

    network.spoil = spoil
    monkeypatch.setattr("server_app.nodes.link_transport.PULLED_BYTES", MEGABYTE // 2)
    assert network.ask(0, quorum=1)[0] == "ab" and reason in network.reasons()[0]
