import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedweave_core.errors import SettingsError
from fedweave_core.metrics import confusion, score, tally
from fedweave_core.modality import Modality
from fedweave_core.samples import SampleTable
from fedweave_core.settings import Settings
from fedweave_core.simulation.hold_out import held_out_rows
from fedweave_core.simulation.partition import deal, draw_sensors, partition


def table(rows=3000, subjects=0):
    return SampleTable(
        modalities={"a": Modality(kind="text"), "b": Modality(kind="text")},
        cells={"a": ["x"] * rows, "b": ["y"] * rows},
        labels=[str(row % 7) for row in range(rows)],
        splits=[["train", "train", "train", "val", "test"][row % 5] for row in range(rows)],
        devices=[f"s{row % subjects}" for row in range(rows)] if subjects else None,
    )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 60), st.sampled_from([None, 0.001, 0.1, 100.0]), st.integers(0, 99))
def test_every_device_gets_a_training_sample(devices, alpha, seed):
    rng = np.random.default_rng(seed)
    training = np.arange(80) < 60
    owners = deal(rng.integers(4, size=80), training, devices, alpha, rng)
    assert set(owners[training]) == set(owners) == set(range(devices))


def test_a_small_alpha_skews_labels():
    def dominance(**options):
        owners = partition(table(), Settings(devices=20, **options)).owners
        labels = np.arange(3000) % 7
        return np.mean(
            [np.bincount(labels[owners == d]).max() / (owners == d).sum() for d in range(20)]
        )

    assert dominance(dirichlet_alpha=0.1) > 0.55 > 0.25 > dominance(partition="iid")


def test_named_devices_are_kept_split_or_pooled():
    data = table(subjects=3)
    assert partition(data, Settings()).names == ["s0", "s1", "s2"]
    split = partition(data, Settings(devices=6))
    assert split.names[:3] == ["s0-1", "s0-2", "s1-1"]
    owned = split.owners >= 0
    assert (split.owners[owned] // 2 == (np.arange(3000) % 3)[owned]).all()
    assert partition(data, Settings(devices=4)).names[0] == "device-1"
    with pytest.raises(SettingsError, match="cannot fill 5000 devices"):
        partition(data, Settings(devices=5000))


@pytest.mark.parametrize(("subjects", "devices"), [(0, 5), (3, 3), (3, 6)])
def test_a_test_sample_belongs_only_to_a_device_that_it_names(subjects, devices):
    data = table(subjects=subjects)
    owners = partition(data, Settings(devices=devices)).owners
    if subjects:
        assert (owners // (devices // subjects) == np.arange(3000) % 3).all()
    else:
        assert ((owners < 0) == (np.array(data.splits) == "test")).all()


def test_the_operator_s_pairs_come_from_training_alone():
    data = table()
    assert {data.splits[row] for row in held_out_rows(data, 0.3)} == {"train"}


def test_missing_rate_touches_only_training_samples_and_leaves_each_one_modality():
    data = table()
    allowed = partition(data, Settings(missing_rate=0.9)).allowed
    training = np.array(data.splits) == "train"
    assert allowed[~training].all() and allowed.any(1).all()
    only_a = partition(data, Settings(missing_rate=0.3, missing_modalities=["a"])).allowed[training]
    assert only_a.mean(0) == pytest.approx([0.7, 1.0], abs=0.03)


def test_sensor_sets_are_drawn_as_if_empty_ones_were_redrawn():
    kept = draw_sensors(np.ones((30_000, 2), bool), 0.5, np.random.default_rng(0))
    assert np.bincount(kept @ [1, 2]) / 30_000 == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.01)
    assert draw_sensors(np.ones((50, 3), bool), 1e-9, np.random.default_rng(0)).sum() == 50


def test_scores_by_hand():
    labels, predictions = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])
    assert confusion(labels, predictions, 2).tolist() == [[2, 1], [0, 1]]
    assert score(tally(labels, predictions, 3)) == pytest.approx((4, 0.75, (4 / 5 + 2 / 3) / 2))
