"""Whole groups and devices, held out across a fleet."""

from collections import Counter

import numpy as np
import pytest

from fedweave_core.protocol.split_choice import Offer, OfferedGroup
from fedweave_core.readers.splits.facts import Facts
from fedweave_core.readers.splits.fair_share import choose
from fedweave_core.readers.splits.groups import make_offer
from fedweave_core.readers.splits.whole_fleet import split_fleet

BOTH, THIGH = frozenset({"thigh", "depth"}), frozenset({"thigh"})


def person(name, classes, columns=BOTH, given="train", *, grouped=True, repeats=4):
    return [
        Facts(hash((name, label, n)), label, given, f"{name}{label}{n}", name * grouped, columns)
        for label in classes
        for n in range(repeats)
    ]


def split(fleet):
    """A (device, sample, side) for each sample of a fleet, which lists people by device."""
    pairs = [(d, sample) for d, people in fleet.items() for own in people for sample in own]
    sides = split_fleet([sample for _, sample in pairs], [device for device, _ in pairs])
    return [(*pair, side) for pair, side in zip(pairs, sides, strict=True)]


def on(rows, side, key):
    return {key(device, sample) for device, sample, own in rows if own == side}


def groups_on(rows, side):
    return on(rows, side, lambda _, sample: sample.group)


def devices_on(rows, side):
    return on(rows, side, lambda device, _: device)


def offer(rows, columns=(1,)):
    """A device of two equal groups, one of them spare."""
    groups = {k: OfferedGroup(rows=rows, columns=list(columns), spare=k == "a") for k in "ab"}
    return Offer(given=[], columns=list(columns), groups=groups)


def test_the_test_takes_the_most_sensors_and_then_the_most_rows():
    offers = {"p": offer(10), "q": offer(12), "r": offer(8, (1, 2)), "s": offer(9)}
    choice = choose(offers)
    assert choice.groups == {"p": {}, "q": {"a": "test"}, "r": {"a": "test"}, "s": {}}
    assert choice.to_all.validates_within


def test_the_clinics_test_has_every_class_and_sensor_and_all_of_them_train():
    rows = split(
        {
            "A": [person("1", "1234567"), person("2", "1234567")],
            "B": [person("3", "12345"), person("4", "12345")],
            "C": [person("5", "123567", THIGH), person("6", "123567", THIGH)],
            "D": [person("7", "34567")],
        }
    )
    assert devices_on(rows, "test") == {"A", "B"} and len(groups_on(rows, "test")) == 2
    assert on(rows, "test", lambda _, sample: sample.label) == set("1234567")
    assert devices_on(rows, "train") == devices_on(rows, "val") == set("ABCD")


def test_a_group_that_alone_has_a_class_or_a_sensor_is_not_spare():
    people = [person("p", "ab", THIGH), person("q", "abc", THIGH), person("r", "a", BOTH)]
    groups = make_offer([sample for own in people for sample in own]).groups.values()
    assert sorted((group.rows, group.spare) for group in groups) == [
        (4, False),
        (8, True),
        (12, False),
    ]


def test_pooled_groups_test_on_the_rare_sensor_and_still_train_on_it():
    for salt in "uvwxyz":
        people = [person(f"{salt}{n}", "ab", BOTH if n < 2 else THIGH) for n in range(9)]
        rows = split({"": people})
        assert all(BOTH in on(rows, side, lambda _, s: s.columns) for side in ("test", "train"))


@pytest.mark.parametrize("seed", range(30))
def test_any_fleet_keeps_its_groups_whole_and_most_of_its_rows_in_training(seed):
    rng, fleet = np.random.default_rng(seed), {}
    for device in range(rng.integers(4, 30)):
        classes, columns = rng.choice(list("abcdef"), 3, replace=False), [BOTH, THIGH][device % 2]
        fleet[f"d{device}"] = [
            person(f"{device}/{n}", classes[: rng.integers(2, 4)], columns)
            for n in range(rng.choice([2, 2, 3, 4, 12]))
        ]
    rows = split(fleet)
    shares = Counter(side for _, _, side in rows)
    assert 0.1 < shares["test"] / len(rows) < 0.37 and shares["train"] > 0.5 * len(rows)
    assert groups_on(rows, "test").isdisjoint(groups_on(rows, "train") | groups_on(rows, "val"))
    assert min(len(devices_on(rows, side)) for side in ("test", "val")) >= 2
    assert on(rows, "train", lambda d, s: (d, s.label)) == {(d, s.label) for d, s, _ in rows}


def test_phones_with_a_rare_sensor_stay_to_train_it():
    fleet = {f"d{n}": [person(f"{n}", "ab", BOTH if n < 3 else THIGH)] for n in range(12)}
    rows = split(fleet)
    assert len(devices_on(rows, "train") & {"d0", "d1", "d2"}) == 2
    assert BOTH in on(rows, "test", lambda _, sample: sample.columns)


def test_more_phones_move_few_of_the_earlier_ones():
    def tested(count):
        return devices_on(split({f"d{n}": [person(f"{n}", "ab")] for n in range(count)}), "test")

    first, later = tested(300), tested(400)
    assert len(first) == 60 and len(first & later) >= 52


def test_a_group_on_two_devices_stays_on_one_side():
    for salt in "uvwxyz":
        names = [f"{salt}{n}" for n in range(8)]
        rows = split(
            {f"d{n}": [person(names[n], "ab"), person(names[n ^ 1], "ab")] for n in range(8)}
        )
        assert groups_on(rows, "test")
        assert groups_on(rows, "test").isdisjoint(groups_on(rows, "train"))


def test_a_given_test_group_on_every_device_does_not_make_them_one():
    fleet = {f"d{n}": [person(f"{n}{k}", "ab") for k in "xy"] for n in range(4)}
    rows = split({name: [*own, person("t", "ab", given="test")] for name, own in fleet.items()})
    assert len(devices_on(rows, "val")) == len(groups_on(rows, "val")) == 2


@pytest.mark.parametrize(
    ("count", "owned", "whole"), [(6, False, 2), (20, False, 3), (5, False, 0), (8, True, 0)]
)
def test_whole_devices_validate_where_the_test_is_of_new_ones(count, owned, whole):
    fleet = {f"d{n}": [person(f"{n}", "ab", grouped=False)] for n in range(count)}
    fleet.setdefault("d0" if owned else "", []).append(
        person("t", "ab", given="test", grouped=False)
    )
    rows = split(fleet)
    assert len(devices_on(rows, "val") - devices_on(rows, "train")) == whole
    assert len(devices_on(rows, "val")) == (whole or count)


def test_no_device_validates_whole_if_it_alone_has_a_class():
    fleet = {f"d{n}": [person(f"{n}", "abc" if n == 3 else "ab", grouped=False)] for n in range(8)}
    assert "d3" not in devices_on(split(fleet | {"": [person("t", "ab", given="test")]}), "val")


def test_tiny_devices_give_up_a_fair_share_too():
    rows = split({f"d{n}": [person(f"{n}", "ab", grouped=False, repeats=1)] for n in range(1000)})
    assert Counter(side for _, _, side in rows)["test"] == pytest.approx(400, abs=50)
