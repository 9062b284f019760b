"""Input that is unlike the training samples gets no class, and a reason."""

import numpy as np
import pandas as pd
import pytest

import fedweave
from tests.noisy import PRIVATE
from tests.wearable import HEADINGS, recording

ACC, GYRO = HEADINGS[1:3], HEADINGS[3:]
FAULTS = {
    "constant": lambda x: 0 * x + 0.3,
    "saturated": lambda x: np.clip(100 * x, -8, 8),
    "noise": lambda x: np.random.default_rng(0).normal(0, 3, x.shape),
    "too large": lambda x: 10 * x,
}


def answer(model, log):
    return model.predict({"log": log}).iloc[0]


def spoiled(columns, fault, seconds=2):
    log = recording(("fast", seconds), seed=99)
    log[columns] = FAULTS[fault](log[columns].to_numpy())
    return log


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_sensors_get_no_class_and_one_is_set_aside(wrist, fault):
    both, one = (answer(wrist, spoiled(columns, fault)) for columns in (ACC + GYRO, GYRO))
    assert both["prediction"] == "" and both["familiarity"] < 0.5
    cause = "is constant" if fault == "constant" else "is unlike any in training"
    assert both["reason"] == f"acc {cause}; gyro {cause}"
    assert np.isnan(both["probability_fast"])
    assert one["reason"] == f"set aside: gyro {cause}"
    alone = answer(wrist, recording(("fast", 2), seed=99)[HEADINGS[:3]].assign(gx=0.3, gy=0.3))
    assert one["prediction"] == "fast" and one["probability_fast"] == alone["probability_fast"]


def test_a_sensor_that_often_rests_may_be_constant(tmp_path):
    door = [np.r_[np.zeros(20), np.arange(20) * (n % 2) * n] for n in range(60)]
    rows = [{"label": n % 2, "door": own} for n, own in enumerate(door)]
    run = fedweave.run(data=rows, modalities={"door": "signal"}, devices=2, rounds=0, out=tmp_path)
    assert fedweave.load(run.folder).predict({"door": door[0]})["prediction"][0] == "0"


def test_declining_can_be_switched_off(wrist_run):
    row = answer(fedweave.load(wrist_run, declines=False), spoiled(ACC + GYRO, "constant"))
    assert row["prediction"] and row["familiarity"] < 0.5 and not row["reason"]


def test_a_recording_keeps_its_class_until_most_windows_have_none(wrist):
    def with_dead(seconds):
        log = recording(("fast", 10), seed=99)
        log.loc[log["time"] < seconds, ACC + GYRO] = 0.3
        return answer(wrist, log)

    assert with_dead(4)["prediction"] == "fast" and "(in 2 of 5 windows)" in with_dead(4)["reason"]
    assert with_dead(6)["prediction"] == "" and "(in 3 of 5 windows)" in with_dead(6)["reason"]


def test_another_unit_is_converted(wrist):
    log = recording(("slow", 2), seed=99)
    metric = (log * [1, 9.80665, 9.80665, 180 / np.pi, 180 / np.pi]).set_axis(
        ["time", "ax (m/s²)", "ay [m/s^2]", "gx (deg/s)", "gy (dps)"], axis=1
    )
    assert answer(wrist, metric)["familiarity"] == pytest.approx(
        answer(wrist, log)["familiarity"], 1e-3
    )


@pytest.mark.parametrize(
    ("seconds", "rate", "reason"),
    [
        (0.2, 20, "acc is too short: 4 steps, where 40 are usual"),
        (4, 4, "acc was recorded at 4 Hz, and the model takes 20 Hz"),
    ],
)
def test_a_short_or_coarse_recording_is_declined(wrist, seconds, rate, reason):
    row = answer(wrist, recording(("slow", seconds), rate=rate))
    assert (row["prediction"], row["familiarity"]) == ("", 0) and row["reason"].startswith(reason)


def vectors(kind, labels, rng):
    if kind == "sparse":  # as word counts are: each sample has a few large values
        return (rng.random((len(labels), 200)) < 0.01) + np.eye(200)[labels]
    if kind == "heavy tails":
        return np.exp(rng.normal(labels[:, None], 1.5, (len(labels), 3)))
    rare = rng.random(len(labels)) < 0.005
    labels[rare] = 2
    return rng.normal(size=(len(labels), 20)) + np.where(rare, 12, labels)[:, None]


@pytest.mark.parametrize("kind", ["sparse", "heavy tails", "a rare class far out"])
def test_what_is_usual_in_the_fleets_data_is_not_declined(tmp_path, kind):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=6000)
    values = vectors(kind, labels, rng)
    run = fedweave.run(data=(values[:4000], labels[:4000]), rounds=0, devices=4, out=tmp_path)
    declined = fedweave.load(run.folder).predict(values[4000:])["prediction"] == ""
    assert declined.mean() <= 0.015 and not declined[labels[4000:] == 2].any()


def test_a_person_is_familiar_to_their_own_model(wrist, tmp_path):
    def own(seeds):
        pairs = [(["slow", "fast"][seed % 2], seed) for seed in seeds]
        logs = [recording((label, 20), seed=seed) * [1, 2, 2, 2, 2] for label, seed in pairs]
        return [{"label": label, "log": log} for (label, _), log in zip(pairs, logs, strict=True)]

    assert (wrist.predict(own([50, 51]))["prediction"] == "").all()
    wrist.adapt(own(range(40, 48)), tmp_path)
    personal = fedweave.load(tmp_path)
    assert personal.predict(own([50, 51]))["prediction"].tolist() == ["slow", "fast"]
    assert answer(personal, spoiled(ACC + GYRO, "constant"))["prediction"] == ""


def test_a_private_model_tells_nothing_of_where_its_samples_lie(train, manifest):
    model = fedweave.load(train(**PRIVATE).folder)
    assert not model.stored.familiar
    assert model.predict(pd.read_csv(manifest))["familiarity"].isna().all()
