"""Record all that reaches the server, lost answers included, and try to read a device from it."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

from fedweave_core.errors import RunError
from fedweave_core.protocol.messages.calibrate import Calibrate
from fedweave_core.protocol.messages.census import Census
from fedweave_core.protocol.messages.score import ScoreModel
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.protocol.messages.train import HITS, LOSS, TALLIES, Train
from fedweave_core.protocol.messages.trial import Trial
from fedweave_core.protocol.messages.unmask import Seeds, Unmask
from fedweave_core.protocol.secure_sum import shamir
from fedweave_core.protocol.secure_sum.participant import Participant
from fedweave_core.protocol.secure_sum.ring import apply_masks
from server_app.sums.summation import Wanted
from tests.toy import GONE, WIDTHS, RealFleet, honest, round_of

pytestmark = pytest.mark.usefixtures("impatient")
TWO = {"modalities": ["wrist", "ankle"]}
DEVICES = {
    "a": {**TWO, "classes": ["running", "sitting", "walking"]},
    "b": {**TWO, "classes": ["running", "sitting"]},
    "c": {"modalities": ["wrist"], "classes": ["sitting", "walking", "jumping"]},
    "d": {**TWO, "classes": ["walking", "jumping"]},
    "e": {**TWO, "classes": ["jumping", "running"]},
}
NAMELESS = (HITS, LOSS.name)  # a device's loss and accuracy are not secret
COUNTS = "counts by class"  # in place of a kind of request


@pytest.fixture
def secrets(monkeypatch):
    """Each device's true vector, by session, slot and device."""
    vectors, contribute = {}, Participant.contribute

    def spy(participant, terms, own):
        vectors.update({(terms.session, slot, participant.name): v for slot, v in own.items()})
        return contribute(participant, terms, own)

    monkeypatch.setattr(Participant, "contribute", spy)
    return vectors


def readable(fleet, secrets):
    """The (kind of request, device) of each vector that the server can work out."""
    answers = [(name, request, a.reply) for name, request, a in fleet.traffic if a.reply]
    sums = {r.terms.session: r for _, r, reply in answers if "addends" in reply}
    seeds, shares, unmasked = {}, defaultdict(dict), defaultdict(set)
    for name, request, reply in answers:
        for slot, own in reply["seeds"].items() if isinstance(request, Unmask) else ():
            circle, rows = sums[request.session].terms.circles[slot], Seeds(**own).padded()
            seeds[request.session, slot, name] = rows[0]
            unmasked[request.session, slot] |= {name, *request.openings[slot].arrived}
            for owner, row in zip(request.openings[slot].sealed, rows[1:], strict=True):
                shares[request.session, slot, owner][circle.neighbours(owner).index(name)] = row
    seeds = {key: shamir.join(held) for key, held in shares.items()} | seeds

    found = set()
    for name, request, reply in answers:  # take off every mask whose seed is known
        for slot, addend in reply.get("addends", {}).items():
            circle, key = request.terms.circles[slot], (request.terms.session, slot, name)
            entries, peers = addend["entries"].copy(), circle.neighbours(name)
            known = dict(zip([name, *peers], seeds.get(key, ()), strict=False))
            for peer in peers:
                if (theirs := seeds.get((*key[:2], peer))) is not None:
                    known[peer] = theirs[1 + circle.neighbours(peer).index(name)]
            for peer, limbs in known.items():
                seed = [shamir.as_seed(limbs)] * bool(limbs.any())
                apply_masks(entries, *((seed, []) if peer > name else ([], seed)))
            true = circle.slot.encode(secrets[key])
            if slot not in NAMELESS and (entries == true).mean() > 0.5:
                found.add((type(request), name))

    # Then mix the totals, wherever a device put the same numbers into several.
    totals = []
    for (session, slot), names in unmasked.items():
        request, own = sums[session], {name: secrets[session, slot, name] for name in names}
        if slot not in (*NAMELESS, TALLIES):
            totals.append([(type(request), n, v.tobytes()) for n, v in own.items() if v.any()])
        counts = {n: counts_in(request, slot, v).round(3) + 0 for n, v in own.items()}
        totals.append([(COUNTS, n, v.tobytes()) for n, v in counts.items() if v.any()])
    numbers = list({key for keys in totals for key in keys})
    matrix = np.array([[key in keys for key in numbers] for keys in totals], float)
    within_reach = np.diag(np.linalg.pinv(matrix) @ matrix) > 1 - 1e-6
    found |= {key[:2] for key, own in zip(numbers, within_reach, strict=True) if own}
    # If the rank falls without a device's counts, a mix of totals is a difference between those.
    for own in {key[:2] for key in numbers if key[0] == COUNTS}:
        others = matrix * [key[:2] != own for key in numbers]
        if np.linalg.matrix_rank(others) < np.linalg.matrix_rank(matrix):
            found.add(own)
    return found


def counts_in(request, slot, vector):
    """The samples by class in a device's vector. Requests of several kinds count the same ones."""
    counts = np.zeros(len(request.spec.classes))
    if slot == TALLIES:
        counts[:] = vector.reshape(-1, len(counts))[2]
    elif isinstance(request, SumStatistics):
        classes = request.plan.parts[int(slot)].classes
        counts[classes] = vector[: len(classes)]
    elif isinstance(request, Trial) and len(request.contests[int(slot)].shape) == 3:
        counts[:] = vector[1:].reshape(-1, len(counts))[2] * np.exp(request.prior)
    return counts


def without_splits(fleet):
    """So fedweave holds out the validation samples, and takes a sum of statistics of them too."""
    for path in fleet.folder.glob("*.csv"):
        pd.read_csv(path).drop(columns="split").to_csv(path, index=False)
    return fleet


def failing(victims, kind, *, unmasking, times=1, number=None, split=None):
    """The victims' answers to the first requests of a kind, or to their unmasking, are lost."""
    last, lost = {}, defaultdict(int)

    def meddle(name, request, answer):
        last[name] = last.get(name) if isinstance(request, Unmask) else request
        meant = isinstance(last[name], kind) and round_of(last[name]) == number
        meant = meant and (split is None or last[name].plan.split == split)
        if name in victims and meant and isinstance(request, Unmask) == unmasking:
            lost[name] += 1
            return GONE if lost[name] <= times else answer
        return answer

    return meddle


@pytest.mark.parametrize("strategy", ["fedmac", "msa", "fedavg"])
def test_no_vector_or_class_name_of_a_device_can_be_read(tmp_path, secrets, strategy):
    fleet = RealFleet(tmp_path, DEVICES)
    summary = fleet.run(strategy=strategy, participation=0.8)
    assert summary["classes"] == ["jumping", "running", "sitting", "walking"]
    assert not readable(fleet, secrets)

    received = b"".join(answer.to_bytes() for _, _, answer in fleet.traffic)
    assert not any(name.encode() in received for name in summary["classes"])
    fields = {field for _, _, answer in fleet.traffic for field in answer.reply}
    scores = {"scores", "owners", "moments", "macro_f1", "unscored"}
    holding = {"name", "sha256", "personalised", "problem", "light", "privacy", "ledger_problem"}
    assert fields == {"addends", "dropped", "seeds", *holding, *scores}


def test_without_masks_all_of_them_can(tmp_path, secrets, monkeypatch):
    for module in ("participant", "server"):
        target = f"fedweave_core.protocol.secure_sum.{module}.apply_masks"
        monkeypatch.setattr(target, lambda *arguments, **options: None)
    monkeypatch.setitem(globals(), "apply_masks", lambda *arguments: None)
    fleet = RealFleet(tmp_path, DEVICES)
    fleet.run()
    kinds = (Census, SumStatistics, Trial, Calibrate, Train, ScoreModel)
    assert readable(fleet, secrets) == {(kind, name) for kind in kinds for name in DEVICES}


@pytest.mark.parametrize("times", [1, 9])
@pytest.mark.parametrize("unmasking", [False, True])
@pytest.mark.parametrize("kind", [Census, SumStatistics, Trial, Calibrate, Train, ScoreModel])
def test_nor_when_a_device_drops_out(tmp_path, secrets, kind, unmasking, times):
    number = 2 if kind is Train else None
    meddle = failing("d", kind, unmasking=unmasking, times=times, number=number)
    fleet = RealFleet(tmp_path, DEVICES, meddle)
    assert fleet.run()["accuracy"] > 0.8
    assert not readable(fleet, secrets)


def test_but_they_could_if_totals_were_not_kept_apart(tmp_path, secrets, monkeypatch):
    monkeypatch.setattr("server_app.sums.disclosures.Disclosures.allowed", lambda s, t, own: own)
    fleet = RealFleet(tmp_path, DEVICES, failing("d", Train, unmasking=False, number=2))
    fleet.run()
    assert readable(fleet, secrets) == {(COUNTS, "d")}


@pytest.mark.parametrize("groups", [False, True])
def test_nor_from_the_sum_of_validation_samples(tmp_path, secrets, groups):
    fleet = without_splits(RealFleet(tmp_path, DEVICES))
    for path in tmp_path.glob("*.csv") if groups else ():
        table = pd.read_csv(path)
        table.assign(group=table.index // 30).to_csv(path, index=False)
    assert fleet.run()["held_out"]["val"] == ("groups" if groups else "rows")
    assert fleet.statistics().holds_validation and not readable(fleet, secrets)


@pytest.mark.parametrize(("unmasking", "times"), [(False, 1), (False, 9), (True, 9)])
def test_nor_when_a_device_drops_out_of_that_sum(tmp_path, secrets, unmasking, times):
    meddle = failing("d", SumStatistics, unmasking=unmasking, times=times, split="val")
    fleet = without_splits(RealFleet(tmp_path, dict.fromkeys("abcde", TWO), meddle))
    fleet.run()
    assert fleet.statistics().holds_validation and not readable(fleet, secrets)


def test_but_they_could_if_that_sum_were_not_kept_apart_from_the_trials(
    tmp_path, secrets, monkeypatch
):
    monkeypatch.setattr(
        "server_app.start.statistics.Wanted", lambda slot, devices, topic: Wanted(slot, devices)
    )
    meddle = failing("d", SumStatistics, unmasking=False, times=9, split="val")
    fleet = without_splits(RealFleet(tmp_path, dict.fromkeys("abcde", TWO), meddle))
    fleet.run()
    assert readable(fleet, secrets) == {(COUNTS, "d")}


def test_nor_when_that_sum_lacks_some_samples_of_one_device(tmp_path, secrets):
    """The trials count them all, so the two totals would differ by that device's."""
    devices = {name: {"modalities": ["ankle"]} for name in "ab"}
    fleet = without_splits(RealFleet(tmp_path, devices | {"c": {"modalities": ["ankle", "chest"]}}))
    table = pd.read_csv(tmp_path / "c.csv")
    table.assign(ankle=table["ankle"][::2]).to_csv(tmp_path / "c.csv", index=False)
    fleet.run()
    assert fleet.statistics().holds_validation
    assert readable(fleet, secrets) == {(Trial, "c")}  # its errors on its own sensor name no class


def test_a_sum_whose_unmasking_broke_off_counts_for_all_that_were_in_it(tmp_path, secrets):
    fleet = RealFleet(tmp_path, dict.fromkeys("abcd", TWO))
    fleet.meddle = failing("bcd", SumStatistics, unmasking=True, times=9)
    with pytest.raises(RunError, match="statistics could not be summed"):
        fleet.run()
    fleet.meddle, fleet.offline = honest, {"a"}  # the one that had answered
    assert fleet.run(resume=True)["macro_f1"] > 0.9
    assert fleet.statistics().summed == {"b", "c"} and not readable(fleet, secrets)


def test_the_same_devices_may_be_summed_again(tmp_path, secrets):
    fleet = RealFleet(tmp_path, dict.fromkeys("abc", TWO))
    fleet.meddle = failing("bc", SumStatistics, unmasking=True)
    fleet.run()
    assert fleet.statistics().summed == set("abc") and not readable(fleet, secrets)


def test_a_round_that_is_repeated_after_a_crash_gives_no_update_away(tmp_path, secrets):
    fleet = RealFleet(tmp_path, dict.fromkeys("abcd", TWO))
    fleet.run()
    for path in tmp_path.glob("run/checkpoints/round-*3.*"), [tmp_path / "run/summary.json"]:
        next(iter(path)).unlink()
    fleet.offline = {"d"}
    fleet.run(resume=True)
    assert not readable(fleet, secrets)


def test_the_one_device_without_a_sensor_has_no_sum_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setitem(WIDTHS, "wrist", 400)  # so that a sum's rank counts its samples
    fleet = RealFleet(tmp_path, DEVICES)
    fleet.run(rounds=0)
    (_, both), (_, rest) = fleet.statistics().parts("train")
    lent = 4 * 72 - both.counts.sum()
    scale = fleet.statistics().scaling.factor[:400]
    scatter = rest.products - np.outer(rest.sums.sum(0), rest.sums.sum(0)) / rest.counts.sum()
    assert np.linalg.matrix_rank(scatter * scale * scale[:, None], tol=0.01) == 72 + lent - 1
    assert lent > 30 and (rest.counts > 0).all()  # also for the class that c lacks


def test_a_fleet_of_one_that_grows_gives_the_second_device_not_away(tmp_path):
    def meddle(name, request, answer):
        fleet.offline = set() if round_of(request) else fleet.offline
        return answer

    fleet = RealFleet(tmp_path, {"a": {}, "b": {"classes": ["run", "walk"]}}, meddle)
    fleet.offline = {"b"}
    fleet.run()
    opened = [r.openings for _, r, _ in fleet.traffic if isinstance(r, Unmask)]
    assert any(HITS in own for own in opened) and not any(TALLIES in own for own in opened)


def test_a_device_with_nothing_to_add_is_no_cover(tmp_path):
    def meddle(name, request, answer):
        fleet.offline = set() if round_of(request) else fleet.offline
        return answer

    fleet = RealFleet(tmp_path, {"a": {}, "b": {}, "x": {}, "y": {"classes": ["hop"]}}, meddle)
    fleet.offline = {"x", "y"}
    fleet.run()
    assert fleet.statistics().summed == {"a", "b"}


def test_the_only_owner_of_a_sensor_sends_no_sum_of_it(tmp_path, secrets):
    fleet = RealFleet(tmp_path, {"a": {}, "b": TWO, "c": TWO})
    summary = fleet.run()
    assert fleet.statistics().modalities == {"wrist", "ankle"}
    assert {tuple(r.frozen) for _, r, _ in fleet.traffic if round_of(r) and r.jobs} == {("chest",)}
    assert not any("chest" in slot for _, slot, _ in secrets)
    assert summary["by_modalities"]["chest"]["macro_f1"] > 0.6
