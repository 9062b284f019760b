import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedweave_core.protocol.secure_sum import shamir
from fedweave_core.protocol.secure_sum.participant import Participant, is_usable_key
from fedweave_core.protocol.secure_sum.ring import Slot
from fedweave_core.protocol.secure_sum.server import RunningSum
from fedweave_core.protocol.secure_sum.terms import Circle, Opening, Terms

POWERS = [[1.0], [10.0], [100.0], [1000.0], [10000.0]]


class Sum:
    """One secure sum, stopped before its unmasking. The nodes in `lost` never arrive."""

    def __init__(self, rows, lost=(), **slot):
        self.nodes = {f"n{i}": Participant(f"n{i}") for i in range(len(rows))}
        self.slot = Slot(name="x", length=len(rows[0]), **{"bound": 2.0**20, "bits": 32} | slot)
        self.circle = Circle(slot=self.slot, nodes=list(self.nodes), masked=True)
        keys = {name: node.public_key for name, node in self.nodes.items()}
        self.terms = Terms(session="s", circles={"x": self.circle}, keys=keys)
        self.running, self.addends = RunningSum(self.circle), {}
        for (name, node), row in zip(self.nodes.items(), rows, strict=True):
            self.addends[name] = node.contribute(self.terms, {"x": np.array(row, float)})["x"]
            if name not in lost:
                self.running.add(name, self.addends[name])

    def unmask(self, name):
        return self.nodes[name].unmask("s", {"x": self.running.opening(name)})["x"]

    def total(self, silent=()):
        return self.running.total({n: self.unmask(n) for n in self.running.arrived - set(silent)})


def test_fixed_point_by_hand():
    slot = Slot(name="x", length=2, bound=2.0**28, bits=32, precise=1)
    entries = slot.encode(np.array([1.3125, -0.3]))
    assert slot.step == 0.25 and entries.tolist() == [5, 2**32 - 1, 2**12, 0, 0]
    assert slot.decode(entries).tolist() == [1.3125, -0.25]


def test_any_threshold_of_shares_gives_the_seeds_and_fewer_do_not():
    limbs = shamir.as_limbs([bytes(range(32)), b"\xff" * 32])
    shares = dict(enumerate(shamir.split(limbs, holders=5, threshold=3)))
    for holders in itertools.combinations(shares, 3):
        assert (shamir.join({h: shares[h] for h in holders}) == limbs).all()
        assert (shamir.join({h: shares[h] for h in holders[:2]}) == limbs).sum() < 3


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.floats(-1e4, 1e4), min_size=4, max_size=4), min_size=2, max_size=20))
def test_equals_the_plain_sum(rows):
    expected = [math.fsum(column) for column in zip(*rows, strict=True)]
    np.testing.assert_allclose(Sum(rows).total(), expected, atol=len(rows) * 2.0**-11)
    np.testing.assert_allclose(Sum(rows, bits=64).total(), expected, atol=1e-9)


def test_long_vectors_are_summed_and_look_random():
    rows = np.ones((3, 150_000))
    taken = Sum(rows, bits=64)
    masked = taken.addends["n0"].entries
    assert len(np.unique(masked)) == masked.size  # no chunk reuses a mask
    assert np.unpackbits(masked.view(np.uint8)).mean() == pytest.approx(0.5, abs=0.002)
    assert (taken.total() == 3).all()


@pytest.mark.parametrize(
    ("lost", "silent", "total"),
    [(["n1", "n3"], [], 10101), ([], ["n1", "n3"], 11111), (["n1"], ["n3"], 11101)],
)
def test_dropouts_give_the_sum_of_those_that_arrived(lost, silent, total):
    assert Sum(POWERS, lost).total(silent) == [total]


def test_a_large_circle_is_sparse_and_bears_dropouts():
    taken = Sum([[1.0]] * 60, lost=["n7", "n8", "n40"])
    assert len(taken.circle.neighbours("n0")) == 16
    assert taken.total(silent=["n9", "n41"]) == [57]


def test_a_circle_that_falls_apart_is_noticed():
    circle = Sum([[1.0]] * 40).circle
    assert circle.holds_together(circle.nodes[:10]) and not circle.holds_together(["n0"])
    assert not circle.holds_together(circle.nodes[:10] + circle.nodes[20:30])


def test_too_many_silent_nodes_give_no_sum():
    with pytest.raises(ValueError, match="fell silent"):
        Sum(POWERS).total(silent=["n0", "n1", "n2"])


def test_wrong_seeds_never_give_a_wrong_sum():
    taken = Sum(POWERS)
    revealed = {name: taken.unmask(name) for name in taken.nodes}
    revealed["n0"] = revealed["n0"] + 1
    with pytest.raises(ValueError, match="did not cancel"):
        taken.running.total(revealed)


def test_a_total_beyond_the_bound_is_refused():
    with pytest.raises(ValueError, match="out of bounds"):
        Sum([[2.0**20]] * 3, bits=64, bound=2.0**21).total()


@pytest.mark.parametrize("row", [[np.nan], [-np.inf], [2e20], [1, 2]])
def test_a_node_refuses_a_bad_vector(row):
    with pytest.raises(ValueError, match="wrong length, or is out of bounds"):
        Sum([[1.0], row])


def test_no_seed_of_a_pair_that_arrived_is_revealed():
    revealed = Sum(POWERS, lost=["n4"]).unmask("n0")
    assert revealed.any(-1).tolist() == [[True, False, False, False, True]] * 4


def test_a_node_unmasks_once_and_masks_once():
    taken = Sum(POWERS)
    taken.unmask("n0")
    with pytest.raises(ValueError, match="already"):
        taken.unmask("n0")
    with pytest.raises(ValueError, match="only once"):
        taken.nodes["n1"].contribute(taken.terms, {"x": np.ones(1)})


def test_a_node_refuses_to_be_left_alone_in_a_sum():
    with pytest.raises(ValueError, match="no mask would be left"):
        Sum(POWERS).nodes["n0"].unmask("s", {"x": Opening(degree=4, arrived=[], sealed={})})


def test_an_unusable_key_is_told():
    assert is_usable_key(Participant("a").public_key)
    assert not any(map(is_usable_key, ["", "zz", "00" * 32]))
